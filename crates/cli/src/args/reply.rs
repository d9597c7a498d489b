//! The flags that shape a reply: its format, its tools and its reasoning.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use puna::internal::with;
use puna::{Request, Tool, ToolChoice};
use puna_format::read_text;
use serde_json::Value;

#[derive(clap::Args)]
#[command(next_help_heading = "Format of replies")]
#[group(multiple = false)]
pub struct FormatArgs {
    /// Make replies follow this GBNF grammar
    #[arg(long, value_name = "TEXT")]
    grammar: Option<String>,
    /// Read the grammar from a file
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(|path| read_text(&path)))]
    grammar_file: Option<String>,
    /// Make replies JSON that matches this schema; {} is any JSON
    #[arg(short, long, value_name = "SCHEMA", value_parser = parse_json)]
    json_schema: Option<Value>,
    /// Read the schema from a file
    #[arg(long, visible_alias = "jf", value_name = "FILE", value_parser = PathBufValueParser::new().try_map(read_json))]
    json_schema_file: Option<Value>,
    /// Make replies match this regular expression, from end to end
    #[arg(long, value_name = "PATTERN")]
    regex: Option<String>,
}

impl FormatArgs {
    pub fn apply(&self, mut request: Request) -> Request {
        request = with(request, self.grammar.as_ref().or(self.grammar_file.as_ref()), Request::grammar);
        request = with(request, self.json_schema.clone().or(self.json_schema_file.clone()), Request::json_schema);
        with(request, self.regex.as_ref(), Request::regex)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tools")]
pub struct ToolArgs {
    /// Offer the tools in this file, a JSON list as in OpenAI's API; each call is printed as a line of JSON
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(read_tools))]
    tools: Option<Tools>,
    /// auto, none, required, or the name of the tool to call
    #[arg(long, value_name = "CHOICE", requires = "tools")]
    tool_choice: Option<String>,
    /// Allow at most one call in a reply
    #[arg(long, requires = "tools")]
    no_parallel_tool_calls: bool,
}

#[derive(Clone)]
struct Tools(Vec<Tool>);

impl ToolArgs {
    pub fn is_given(&self) -> bool {
        self.tools.is_some()
    }

    /// A call is forced only in answer to the user, or the model could never use a result.
    pub fn apply(&self, request: Request, follows_results: bool) -> Request {
        let choice = match self.tool_choice.as_deref() {
            Some("none") => ToolChoice::None,
            None | Some("auto") => ToolChoice::Auto,
            _ if follows_results => ToolChoice::Auto,
            Some("required") => ToolChoice::Required,
            Some(name) => ToolChoice::Named(name.into()),
        };
        let request = with(request, self.tools.clone().map(|tools| tools.0), Request::tools);
        request.tool_choice(choice).parallel_tool_calls(!self.no_parallel_tool_calls)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reasoning")]
pub struct ReasoningArgs {
    /// Whether the model reasons before it answers; by default its template decides
    #[arg(long, visible_alias = "rea", env = "LLAMA_ARG_REASONING", value_name = "on|off|auto", value_parser = parse_switch)]
    reasoning: Option<Switch>,
    /// none leaves reasoning in the reply; otherwise it is kept apart
    #[arg(long, env = "LLAMA_ARG_THINK", value_name = "FORMAT", value_parser = ["auto", "deepseek", "none"])]
    reasoning_format: Option<String>,
    /// The most tokens of reasoning; -1 is no limit
    #[arg(long, env = "LLAMA_ARG_THINK_BUDGET", value_name = "N", value_parser = clap::value_parser!(i64).range(-1..))]
    reasoning_budget: Option<i64>,
    /// Text with which to end reasoning that runs out of its budget
    #[arg(long, env = "LLAMA_ARG_THINK_BUDGET_MESSAGE", value_name = "TEXT")]
    reasoning_budget_message: Option<String>,
}

#[derive(Clone, Copy)]
struct Switch(Option<bool>);

impl ReasoningArgs {
    /// For a chat.
    pub fn apply(&self, mut request: Request) -> Request {
        request = with(request, self.reasoning.and_then(|switch| switch.0), Request::reasoning);
        request =
            with(request, self.reasoning_budget.and_then(|tokens| tokens.try_into().ok()), Request::reasoning_budget);
        request = with(request, self.reasoning_budget_message.as_ref(), Request::reasoning_budget_message);
        request.inline_reasoning(self.reasoning_format.as_deref() == Some("none"))
    }

    pub fn needs_chat(&self) -> bool {
        self.reasoning.is_some_and(|switch| switch.0.is_some())
            || self.reasoning_budget.is_some_and(|tokens| tokens >= 0)
    }
}

fn parse_switch(word: &str) -> Result<Switch, &'static str> {
    let known = [("on", Some(true)), ("off", Some(false)), ("auto", None)];
    let found = known.into_iter().find(|(name, _)| super::foreign::means(word, name));
    found.map(|(_, value)| Switch(value)).ok_or("use on, off or auto")
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))
}

fn read_json(path: PathBuf) -> Result<Value, String> {
    parse_json(&read_text(&path).map_err(|error| error.to_string())?)
}

fn read_tools(path: PathBuf) -> Result<Tools, String> {
    let tools = match read_json(path)? {
        Value::Array(tools) => tools,
        one => vec![one],
    };
    tools.into_iter().map(Tool::from_json).collect::<Result<_, _>>().map(Tools).map_err(|error| error.to_string())
}
