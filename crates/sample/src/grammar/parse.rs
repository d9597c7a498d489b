//! GBNF's syntax.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::GrammarError;

const MOST_NESTING: usize = 100;

type Result<T> = std::result::Result<T, GrammarError>;

/// Some text, and where the source has it.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub text: &'a str,
    pub offset: usize,
}

pub(super) enum Expression<'a> {
    Text(String),
    Class(ClassUnicode),
    /// `<[id]>` or `<spelling>`, or any other token if negated.
    Token {
        name: Name<'a>,
        negated: bool,
    },
    Rule(Name<'a>),
    Sequence(Vec<Self>),
    Choice(Vec<Self>),
    Repeat {
        item: Box<Self>,
        least: usize,
        most: Option<usize>,
    },
}

pub(super) fn rules(source: &str) -> Result<Vec<(Name<'_>, Expression<'_>)>> {
    let (mut parser, mut rules) = (Parser { source, rest: source }, vec![]);
    while parser.peek().is_some() {
        let Some(name) = parser.definition() else { return parser.fail("expected a rule, as in name ::= \"text\"") };
        rules.push((name, parser.choice(0)?));
    }
    Ok(rules)
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    source: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.source.len() - self.rest.len()
    }

    fn fail<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(GrammarError::at(self.source, self.offset(), problem))
    }

    /// Skips spaces and comments, and returns what follows.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|c| c != '\n' && c != '\r').trim_start();
        }
        self.rest.chars().next()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn eat_next(&mut self, text: &str) -> bool {
        self.peek();
        self.eat(text)
    }

    fn take(&mut self, length: usize) -> Name<'a> {
        let (offset, (text, rest)) = (self.offset(), self.rest.split_at(length));
        self.rest = rest;
        Name { text, offset }
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> Option<Name<'a>> {
        self.peek();
        Some(self.take(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()))).filter(|name| !name.text.is_empty())
    }

    fn name(&mut self) -> Option<Name<'a>> {
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
    }

    /// Takes `name ::=`, or nothing.
    fn definition(&mut self) -> Option<Name<'a>> {
        let mut ahead = *self;
        let name = ahead.name().filter(|_| ahead.eat_next("::="))?;
        *self = ahead;
        Some(name)
    }

    fn choice(&mut self, depth: usize) -> Result<Expression<'a>> {
        let mut choices = vec![];
        while choices.is_empty() || self.eat_next("|") {
            let mut items = vec![];
            while !matches!(self.peek(), None | Some('|' | ')')) && { *self }.definition().is_none() {
                items.push(self.repeated(depth)?);
            }
            choices.push(Expression::Sequence(items));
        }
        Ok(Expression::Choice(choices))
    }

    fn repeated(&mut self, depth: usize) -> Result<Expression<'a>> {
        if depth > MOST_NESTING {
            return self.fail(format!("groups nest more than {MOST_NESTING} deep; move some into rules"));
        }
        let mut item = self.item(depth)?;
        for _ in 0..4 {
            let (least, most) = match () {
                () if self.eat_next("*") => (0, None),
                () if self.eat("+") => (1, None),
                () if self.eat("?") => (0, Some(1)),
                () if self.eat("{") => self.bounds()?,
                () => break,
            };
            item = Expression::Repeat { item: Box::new(item), least, most };
        }
        Ok(item)
    }

    fn bounds(&mut self) -> Result<(usize, Option<usize>)> {
        let number = |parser: &mut Self| {
            parser.take_while(|c| c.is_ascii_digit()).map(|digits| digits.text.parse().unwrap_or(usize::MAX))
        };
        let (start, first) = (*self, number(self));
        let most = if self.eat_next(",") { number(self) } else { first };
        match first.or(most.and(Some(0))) {
            Some(least) if most.is_none_or(|most| least <= most) && self.eat_next("}") => Ok((least, most)),
            _ => start.fail("write a count as {3}, {3,} or {3,5}, with the lower number first"),
        }
    }

    fn item(&mut self, depth: usize) -> Result<Expression<'a>> {
        let start = *self;
        if self.eat("\"") {
            let mut text = String::new();
            while !self.eat("\"") {
                text.push(self.character(start)?);
            }
            Ok(Expression::Text(text))
        } else if self.eat("[") {
            self.class(start)
        } else if self.eat(".") {
            Ok(Expression::Class(ClassUnicode::new([ClassUnicodeRange::new('\0', char::MAX)])))
        } else if self.eat("(") {
            let group = self.choice(depth + 1)?;
            if self.eat_next(")") { Ok(group) } else { start.fail("this group is never closed; add a )") }
        } else if self.rest.starts_with('<') || self.rest.starts_with("!<") {
            let negated = self.eat("!");
            let Some(end) = self.rest.find('>') else { return start.fail("this token is never closed; add a >") };
            Ok(Expression::Token { name: self.take(end + 1), negated })
        } else {
            let expected = "expected quoted text, a [class], a (group), a <token> or a rule's name";
            self.name().map_or_else(|| start.fail(expected), |name| Ok(Expression::Rule(name)))
        }
    }

    fn class(&mut self, start: Self) -> Result<Expression<'a>> {
        let (negated, mut ranges) = (self.eat("^"), vec![]);
        while !self.eat("]") {
            let (range, low) = (*self, self.character(start)?);
            let high = if !self.rest.starts_with("-]") && self.eat("-") { self.character(start)? } else { low };
            if high < low {
                return range.fail("this range runs backwards; swap its ends");
            }
            ranges.push(ClassUnicodeRange::new(low, high));
        }
        let mut class = ClassUnicode::new(ranges);
        if negated {
            class.negate();
        }
        Ok(Expression::Class(class))
    }

    /// One character of the text or class that `opening` begins.
    fn character(&mut self, opening: Self) -> Result<char> {
        let (start, escaped) = (*self, self.eat("\\"));
        let Some(first) = self.rest.chars().next() else { return opening.fail("this is never closed; add its end") };
        self.take(first.len_utf8());
        let digits = match first {
            _ if !escaped => return Ok(first),
            't' => return Ok('\t'),
            'r' => return Ok('\r'),
            'n' => return Ok('\n'),
            '\\' | '"' | '[' | ']' | '-' | '^' => return Ok(first),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return start.fail(r#"unknown escape; use \t, \r, \n, \\, \", \[, \], \xHH, \uHHHH or \UHHHHHHHH"#),
        };
        let hex = self.rest.get(..digits).filter(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match hex.and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?)) {
            Some(character) => Ok((self.take(digits), character).1),
            None => start.fail(format!("this escape needs {digits} hexadecimal digits that name a character")),
        }
    }
}
