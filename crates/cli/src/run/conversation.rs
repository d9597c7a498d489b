//! What has been said so far, and the streaming of each reply.

use std::io::{self, Write};

use anyhow::Result;
use puna::{Event, Finish, Message, Model, Request, Summary};

use super::{Args, interrupt};
use crate::output;

pub struct Conversation<'a> {
    model: &'a Model,
    args: &'a Args,
    /// Otherwise the turns are joined into one text for the model to continue.
    is_chat: bool,
    system: Option<Message>,
    stops: Vec<String>,
    turns: Vec<Message>,
}

impl<'a> Conversation<'a> {
    pub fn new(model: &'a Model, args: &'a Args, is_chat: bool, system: Option<String>, stops: Vec<String>) -> Self {
        Self { model, args, is_chat, system: system.map(Message::system), stops, turns: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.turns.clear();
    }

    /// Streams the reply to `text`. If that fails, the conversation is as it was.
    pub fn reply(&mut self, text: &str, end_line: bool) -> Result<Finish> {
        let question = Message::user(text);
        let generation = self.model.generate(self.request(&question))?;
        let _interruptible = interrupt::cancels(generation.canceller());
        let mut out = io::stdout().lock();
        if self.args.display_prompt {
            write!(out, "{text}{}", if self.is_chat { "\n" } else { "" })?;
        }
        let mut answer = String::new();
        let mut summary = None;
        for event in generation {
            match event? {
                Event::Text(more) => {
                    out.write_all(more.as_bytes())?;
                    out.flush()?;
                    answer.push_str(&more);
                }
                Event::Finished(last) => summary = Some(last),
                _ => {}
            }
        }
        if end_line && !answer.ends_with('\n') {
            writeln!(out)?;
        }
        out.flush()?;
        summary.iter().for_each(|summary| self.report(summary));
        let finish = summary.map_or(Finish::Cancelled, |summary| summary.finish);
        self.remember(question, answer, &finish);
        Ok(finish)
    }

    fn request(&self, question: &Message) -> Request {
        let messages = self.system.iter().chain(&self.turns).chain([question]);
        let mut request = if self.is_chat {
            Request::chat(messages.cloned())
        } else {
            Request::text(messages.map(Message::content).collect::<String>())
        };
        for (name, value) in self.args.chat_template_kwargs.iter().flatten() {
            request = request.template_variable(name, value.clone());
        }
        self.args.sampling.apply(self.stops.iter().fold(request, Request::stop).show_special(self.args.special))
    }

    fn remember(&mut self, question: Message, mut answer: String, finish: &Finish) {
        match finish {
            // In raw text a stop string is the cue for the user's turn, so it belongs to the text.
            Finish::Stop(stop) if !self.is_chat => answer.push_str(stop),
            // The template writes the end token itself.
            Finish::EndToken if self.is_chat && self.args.special => {
                let tokenizer = self.model.tokenizer();
                let mut ends = tokenizer.end_tokens().iter().filter_map(|&token| tokenizer.token_bytes(token));
                let length = ends.find(|end| answer.as_bytes().ends_with(end)).map_or(0, <[u8]>::len);
                answer.truncate(answer.floor_char_boundary(answer.len() - length));
            }
            _ => {}
        }
        self.turns.extend([question, Message::assistant(answer)]);
    }

    fn report(&self, summary: &Summary) {
        if summary.finish == Finish::ContextFull {
            let context = self.model.context();
            output::notice(format_args!("the reply was cut short: the context of {context} tokens is full (see -c)"));
        }
        if self.args.verbose {
            let rate = |tokens: usize, seconds: f64| if tokens == 0 { 0.0 } else { tokens as f64 / seconds };
            // The prompt's last step gives the first token.
            let (read, written) =
                (summary.prompt_tokens - summary.cached_tokens, summary.generated_tokens.saturating_sub(1));
            output::tell(format_args!(
                "prompt: {} tokens ({} cached), {:.1} a second; reply: {} tokens, {:.1} a second",
                summary.prompt_tokens,
                summary.cached_tokens,
                rate(read, summary.prompt_time.as_secs_f64()),
                summary.generated_tokens,
                rate(written, summary.generation_time.as_secs_f64()),
            ));
        }
    }
}
