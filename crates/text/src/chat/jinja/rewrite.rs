//! Changes to a template's source, where minijinja would read it otherwise than transformers' Jinja does.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, ErrorKind};

/// minijinja recurses without a limit through a chain of operators or of `elif`s. These fit a 2 MB stack.
const MAX_OPERATORS_IN_TAG: usize = 400;
const MAX_OPEN_BRANCHES: usize = 200;

pub(super) fn for_minijinja(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    // Jinja reads every kind of line end in a template as \n.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    // The parser will report what does not tokenize.
    let tokens: Vec<_> = tokenize(&source, false, syntax.clone()).map_while(Result::ok).collect();
    let (mut out, mut done, mut nesting) = (String::new(), 0, Nesting::default());
    for (index, (token, span)) in tokens.iter().enumerate() {
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let opens_tag = index > 0 && matches!(tokens[index - 1].0, Token::BlockStart);
        if !nesting.admits(token, opens_tag) {
            let problem = format!(
                "line {} has over {MAX_OPERATORS_IN_TAG} operators in a tag, or over {MAX_OPEN_BRANCHES} `elif`",
                span.start_line
            );
            return Err(Error::new(ErrorKind::SyntaxError, problem));
        }
        let (range, new) = match token {
            // transformers' `generation` only tells training which text is the assistant's. `with` likewise prints its
            // body in a scope of its own.
            Token::Ident("generation") if opens_tag => (start..end, "with".into()),
            Token::Ident("endgeneration") if opens_tag => (start..end, "endwith".into()),
            Token::Colon if matches!(tokens.get(index + 1), Some((Token::BlockEnd, _))) => (start..end, String::new()),
            Token::String(_) => (start..end, with_common_escapes(&source[start..end])),
            // Jinja keeps a line end that follows `raw`.
            Token::TemplateData(_) if start >= done + 3 && ends_in_raw_tag(&source[..start]) => {
                (start - 3..start, "+%}\n".into())
            }
            _ => continue,
        };
        out.extend([&source[done..range.start], &new]);
        done = range.end;
    }
    Ok(out + &source[done..])
}

fn ends_in_raw_tag(source: &str) -> bool {
    let opening = source.strip_suffix("%}\n").and_then(|tag| tag.trim_end().strip_suffix("raw"));
    opening.is_some_and(|opening| opening.trim_end().trim_end_matches(['-', '+']).ends_with("{%"))
}

/// Respells the escapes that minijinja reads otherwise than Python.
fn with_common_escapes(mut literal: &str) -> String {
    let mut out = String::new();
    while let Some((before, rest)) = literal.split_once('\\') {
        let wide =
            rest.strip_prefix('U').and_then(|rest| char::from_u32(u32::from_str_radix(rest.get(..8)?, 16).ok()?));
        let (escape, after) = rest.split_at(rest.ceil_char_boundary(if wide.is_some() { 9 } else { 1 }));
        out.push_str(before);
        match (wide, escape) {
            (Some(c), _) => out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            (_, "a") => out.push('\x07'),
            (_, "v") => out.push('\x0b'),
            (_, "/") => out.push_str(r"\\/"),
            (_, "\n") => {}
            _ => out.extend(["\\", escape]),
        }
        literal = after;
    }
    out + literal
}

/// An upper bound on the depth of the syntax tree.
#[derive(Default)]
struct Nesting {
    operators: usize,
    branches: usize,
    /// `branches` as it was outside each open `if`.
    outer_branches: Vec<usize>,
}

impl Nesting {
    fn admits(&mut self, token: &Token, opens_tag: bool) -> bool {
        use Token::*;
        match token {
            BlockStart | VariableStart => self.operators = 0,
            Ident("if") if opens_tag => self.outer_branches.push(self.branches),
            Ident("elif") if opens_tag => self.branches += 1,
            Ident("endif") if opens_tag => self.branches = self.outer_branches.pop().unwrap_or(0),
            Ident("and" | "or" | "not" | "if" | "is")
            | Plus
            | Minus
            | Mul
            | Div
            | FloorDiv
            | Pow
            | Mod
            | Tilde
            | Pipe
            | Dot
            | BracketOpen
            | ParenOpen => self.operators += 1,
            _ => {}
        }
        self.operators <= MAX_OPERATORS_IN_TAG && self.branches <= MAX_OPEN_BRANCHES
    }
}
