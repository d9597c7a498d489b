//! The patterns that words are split by, as llama.cpp b9222 runs them.

pub(super) const DIGIT: &str = r"\p{N}";
pub(super) const DIGITS: &str = r"\p{N}+";
pub(super) const UP_TO_THREE_DIGITS: &str = r"\p{N}{1,3}";
pub(super) const THREE_DIGITS: &str = "[0-9]{3}";
pub(super) const LINE_END: &str = r"[\r\n]";
pub(super) const LINE_FEEDS: &str = r"\n+";
pub(super) const PUNCTUATION: &str = r"[\p{P}[:punct:]]";

/// Joins alternatives, and ends them with the rule for whitespace.
macro_rules! words {
    ($($alternative:expr),+ $(,)?) => { concat!($($alternative, "|",)+ r"\s+(?!\S)|\s+") };
}
macro_rules! contraction {
    () => {
        "(?i-u:'s|'t|'re|'ve|'m|'ll|'d)"
    };
}
/// Letters, with the space or mark of punctuation before them.
macro_rules! led {
    ($($letters:expr),+) => { concat!(r"[^\r\n\p{L}\p{N}]?", $($letters),+) };
}
/// Signs, with the space before them and `after` after them.
macro_rules! signs {
    ($after:literal) => {
        concat!(r" ?[^\s\p{L}\p{N}]+", $after)
    };
}
/// BERT's ideographs, with the gap before U+2B920 that `tokenizers` and llama.cpp share.
macro_rules! bert_han {
    () => {
        "\u{3400}-\u{4DBF}\u{4E00}-\u{9FFF}\u{F900}-\u{FAFF}\u{20000}-\u{2A6DF}\u{2A700}-\u{2B81F}\u{2B920}-\u{2CEAF}\
        \u{2F800}-\u{2FA1F}"
    };
}
macro_rules! kimi_han {
    () => {
        concat!("[", bert_han!(), "\u{2B820}-\u{2EBEF}]")
    };
}

pub(super) const BERT_HAN: &str = concat!("[", bert_han!(), "]");
pub(super) const PUNCTUATION_OR_HAN: &str = concat!(r"[\p{P}[:punct:]", bert_han!(), "]");

pub(super) const GPT2: &str = words!("'s|'t|'re|'ve|'m|'ll|'d", r" ?\p{L}+", r" ?\p{N}+", signs!(""));
pub(super) const LLAMA3: &str =
    words!(contraction!(), led!(r"\p{L}+"), r"\p{N}{1,3}", signs!(r"[\r\n]*"), r"\s*[\r\n]");
pub(super) const QWEN2: &str = words!(contraction!(), led!(r"\p{L}+"), r"\p{N}", signs!(r"[\r\n]*"), r"\s*[\r\n]");
pub(super) const SEED_CODER: &str = words!(contraction!(), led!(r"\p{L}+"), r"\p{N}", signs!(""), r"\s*[\r\n]");
pub(super) const QWEN35: &str =
    words!(contraction!(), led!(r"[\p{L}\p{M}]+"), r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*", r"\s*[\r\n]");
pub(super) const EXAONE_MOE: &str =
    words!(contraction!(), led!(r"\p{L}\p{M}*(?: ?\p{L}\p{M}*)*"), r"\p{N}", signs!(r"[\r\n/]?"), r"\s*[\r\n]");
pub(super) const KIMI_K2: &str = words!(
    concat!(kimi_han!(), "+"),
    led!(r"[\p{L}--", kimi_han!(), "]+", contraction!(), "?"),
    r"\p{N}{1,3}",
    signs!(r"[\r\n]*"),
    r"\s*[\r\n]",
);
/// Mistral's own pattern. llama.cpp's version of it knows the case of ASCII letters only, and no combining marks.
pub(super) const TEKKEN: &str = words!(
    led!(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"),
    led!(r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"),
    r"\p{N}",
    signs!(r"[\r\n/]*"),
    r"\s*[\r\n]",
);
/// To llama.cpp, letters beyond ASCII are of both cases.
pub(super) const GPT4O: &str = words!(
    led!(r"(?:[\p{L}--a-z]*[\p{L}--A-Z]+|[A-Z]+)", contraction!(), "?"),
    r"\p{N}{1,3}",
    signs!(r"[\r\n/]*"),
    r"\s*[\r\n]",
);
// llama.cpp reads each class of case in these two as any letter.
pub(super) const TINY_AYA: &str =
    words!(led!(r"[\p{L}\p{M}]+", contraction!(), "?"), r"\p{N}{1,3}", signs!(r"[\r\n/]*"), r"\s*[\r\n]");
pub(super) const YOUTU: &str =
    words!(led!(r"[\p{L}\p{M}]+", contraction!(), "?"), r"\p{N}", signs!(r"[\r\n/]*"), r"\s*[\r\n]");
/// llama.cpp does not count `~` as a symbol.
pub(super) const DEEPSEEK_V3: &str = words!(
    "[[:punct:]][A-Za-z]+",
    r"[~[^\r\n\p{L}\p{P}\p{S}]]?[\p{L}\p{M}]+",
    r" ?[\p{P}\p{S}--~]+[\r\n]*",
    r"\s*[\r\n]",
);

pub(super) const HAN_AND_KANA: &str = "[\u{4E00}-\u{9FA5}\u{3040}-\u{30FF}]+";
pub(super) const YOUTU_SCRIPTS: &str = "\
    [\u{AC00}-\u{D7A3}\u{3131}-\u{318E}]+\
    |[\u{FF01}\u{2026}\u{201C}\u{201D}\u{2018}\u{2019}\u{2014}\u{FF1A}\u{FF1B}\u{FF0C}\u{3001}-\u{303F}\u{FE30}-\u{FE4F}]+\
    |[\u{3105}-\u{312F}]+|[\u{4E00}-\u{9FA5}\u{3040}-\u{30FF}]+";
pub(super) const AFMOE_SCRIPTS: &str = "\
    [\u{E40}-\u{EFF}\u{1000}-\u{109F}\u{1100}-\u{11FF}\u{1780}-\u{17FF}\u{2F00}-\u{2FDF}\u{3040}-\u{30FF}\
    \u{3400}-\u{4DBF}\u{4E00}-\u{FAFF}\u{FF65}-\u{FF9F}]+";
pub(super) const BLOOM: &str = " ?[^(\\s|.,!?\u{2026}\u{3002}\u{FF0C}\u{3001}\u{964}\u{6D4}\u{60C})]+";

// llama.cpp lets no whitespace, such as U+3000, match a range of code points.
pub(super) const DEEPSEEK_CJK: &str = "[\u{800}-\u{9FA5}\u{AC00}-\u{D7FF}&&\\S]+";
pub(super) const DEEPSEEK_PUNCTUATION: &str =
    "\\s?[!-/:-~\u{FF01}-\u{FF0F}\u{FF1A}-\u{FF5E}\u{2018}-\u{201F}\u{3001}\u{3002}]+";
pub(super) const DEEPSEEK_LETTERS: &str = "\
    \\s?[A-Za-z\u{B5}\u{C0}-\u{D6}\u{D8}-\u{F6}\u{F8}-\u{1BA}\u{1BC}-\u{1BF}\u{1C4}-\u{293}\u{295}-\u{2AF}\
    \u{370}-\u{373}\u{376}\u{377}\u{37B}-\u{37D}\u{37F}\u{386}\u{388}-\u{38A}\u{38C}\u{38E}-\u{3A1}\u{3A3}-\u{3F5}\
    \u{3F7}-\u{481}\u{48A}-\u{52F}\u{531}-\u{556}\u{10A0}-\u{10C5}\u{13A0}-\u{13F5}\u{13F8}-\u{13FD}\
    \u{1C90}-\u{1CBA}\u{1CBD}-\u{1CBF}\u{1D00}-\u{1D2B}\u{1D6B}-\u{1D77}\u{1D79}-\u{1D9A}\u{1E00}-\u{1F15}\
    \u{1F18}-\u{1F1D}\u{1F20}-\u{1F45}\u{1F48}-\u{1F4D}\u{1F50}-\u{1F57}\u{1F59}\u{1F5B}\u{1F5D}\u{1F5F}-\u{1F7D}\
    \u{1F80}-\u{1FB4}\u{1FB6}-\u{1FBC}\u{1FBE}\u{1FC2}-\u{1FC4}\u{1FC6}-\u{1FCC}\u{1FD0}-\u{1FD3}\u{1FD6}-\u{1FDB}\
    \u{1FE0}-\u{1FEC}\u{1FF2}-\u{1FF4}\u{1FF6}-\u{1FFC}\u{2102}\u{2107}\u{210A}-\u{2113}\u{2115}\u{2119}-\u{211D}\
    \u{2124}\u{2126}\u{2128}\u{212A}-\u{212D}\u{212F}-\u{2134}\u{2139}\u{213C}-\u{213F}\u{2145}-\u{2149}\u{214E}\
    \u{2183}\u{2184}\u{2C00}-\u{2C7B}\u{2C7E}-\u{2CE4}\u{2CEB}-\u{2CEE}\u{2CF2}\u{2CF3}\u{A640}-\u{A66D}\
    \u{A680}-\u{A69B}\u{A722}-\u{A76F}\u{A771}-\u{A787}\u{A78B}-\u{A78E}\u{AB70}-\u{ABBF}\u{FB00}-\u{FB06}\
    \u{FB13}-\u{FB17}\u{FF21}-\u{FF3A}\u{FF41}-\u{FF5A}\u{10400}-\u{1044F}\u{104B0}-\u{104D3}\u{104D8}-\u{104FB}\
    \u{10C80}-\u{10CB2}\u{10CC0}-\u{10CF2}\u{118A0}-\u{118DF}\u{1E900}-\u{1E943}]+";
