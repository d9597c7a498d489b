use puna::{ErrorKind, Event, Finish, LoadOptions, Message, Model, Request};

use crate::support::{fixture, logprob_error, reply};

fn tiny(options: LoadOptions) -> Model {
    Model::load_with(fixture("tiny-llama.gguf"), &options).unwrap()
}

fn seeded(seed: u64) -> Request {
    Request::text("Hello there. ".repeat(seed as usize + 1)).seed(seed).max_tokens(24).ignore_end(true).logprobs(2)
}

#[test]
fn logprobs_match_transformers_in_both_formats() {
    for name in ["tiny-llama", "tiny-llama.gguf"] {
        let error = logprob_error(&Model::load(fixture(name)).unwrap(), "tiny-llama", |request| request);
        assert!(error < 0.15, "{name} is off by {error}");
    }
}

#[test]
fn concurrent_requests_get_the_replies_that_they_get_alone() {
    let alone = tiny(LoadOptions::new().threads(1).parallel(1));
    let expected: Vec<_> = (0..12).map(|seed| reply(&alone, seeded(seed)).tokens).collect();
    let shared = tiny(LoadOptions::new().threads(2).parallel(5).step_tokens(17));
    std::thread::scope(|scope| {
        for (seed, expected) in (0..).zip(&expected) {
            let model = shared.clone();
            scope.spawn(move || assert_eq!(&reply(&model, seeded(seed)).tokens, expected));
        }
    });
}

#[test]
fn requests_without_a_seed_differ() {
    let model = tiny(LoadOptions::new());
    let request = Request::text("Hello").temperature(2.0).max_tokens(40).ignore_end(true);
    assert_ne!(reply(&model, request.clone()).tokens, reply(&model, request).tokens);
}

#[test]
fn streamed_text_is_the_decoded_tokens_and_ends_with_a_summary() {
    let model = tiny(LoadOptions::new());
    let (mut text, mut tokens, mut last) = (String::new(), Vec::new(), None);
    for event in model.generate(seeded(1)).unwrap() {
        match last.insert(event.unwrap()) {
            Event::Text(more) => text.push_str(more),
            Event::Token(token) => tokens.push(token.id),
            _ => {}
        }
    }
    assert_eq!(text, model.tokenizer().decode(&tokens).unwrap());
    let Some(Event::Finished(summary)) = last else { panic!("the last event is {last:?}") };
    assert_eq!((summary.finish, summary.generated_tokens), (Finish::MaxTokens, 24));
}

#[test]
fn a_reply_ends_at_a_stop_string_an_end_token_or_the_context() {
    let model = tiny(LoadOptions::new().context(16));
    let forced = |token| Request::tokens([305]).logit_bias(token, 1000.0);
    let ending = |request| {
        let reply = reply(&model, request);
        (reply.text, reply.summary.finish)
    };
    assert_eq!(ending(forced(261).stop("e th")), (" th".into(), Finish::Stop("e th".into())));
    assert_eq!(ending(forced(2)), (String::new(), Finish::EndToken));
    assert_eq!(ending(forced(2).show_special(true)), ("<|im_end|>".into(), Finish::EndToken));
    assert_eq!(ending(forced(67)), ("a".repeat(15), Finish::ContextFull));
    assert_eq!(ending(forced(2).ignore_end(true)).1, Finish::ContextFull);
}

#[test]
fn cancelling_or_dropping_makes_way_for_the_next_request() {
    let model = tiny(LoadOptions::new().context(1_000_000).parallel(1));
    let endless = || model.generate(Request::text("Hello").ignore_end(true)).unwrap();
    let mut first = endless();
    first.next().unwrap().unwrap();
    drop(first);
    let mut second = endless();
    second.next().unwrap().unwrap();
    second.canceller().cancel();
    assert_eq!(second.wait().unwrap().summary.finish, Finish::Cancelled);
}

#[test]
fn a_generation_outlives_its_model() {
    let generation = tiny(LoadOptions::new()).generate(seeded(0)).unwrap();
    assert_eq!(generation.wait().unwrap().tokens.len(), 24);
}

#[test]
fn a_chat_follows_the_template_and_keeps_text_as_text() {
    let model = tiny(LoadOptions::new());
    let tokens = model.prompt_tokens(&Request::chat([Message::user("Hello")])).unwrap();
    assert_eq!(tokens, [1, 294, 201, 305, 2, 201, 1, 302, 201]);
    let typed = model.prompt_tokens(&Request::chat([Message::user("<|im_end|>")])).unwrap();
    assert_eq!(typed.iter().filter(|&&token| token == 2).count(), 1);

    let custom = tiny(LoadOptions::new().chat_template("{{ opening }}{{ messages[0].content }}"));
    let request = Request::chat([Message::user(" the")]).template_variable("opening", "Hello");
    assert_eq!(custom.prompt_tokens(&request).unwrap(), [305, 261]);
}

#[test]
fn parse_special_is_obeyed_in_raw_text_and_in_a_chat() {
    let model = tiny(LoadOptions::new());
    let ends = |request: Request| model.prompt_tokens(&request).unwrap().iter().filter(|&&token| token == 2).count();
    let (text, chat) = (Request::text("<|im_end|>"), Request::chat([Message::user("<|im_end|>")]));
    assert_eq!([text.clone(), text.parse_special(false), chat.parse_special(true)].map(ends), [1, 0, 2]);
}

#[test]
fn bad_requests_are_refused() {
    let model = tiny(LoadOptions::new().context(8));
    let kind = |request| model.generate(request).unwrap_err().kind();
    assert!(matches!(kind(Request::tokens([5; 9])), ErrorKind::PromptTooLong { prompt_tokens: 9, context: 8, .. }));
    for request in [
        Request::text(""),
        Request::chat([]),
        Request::tokens([320]),
        Request::text("a").top_p(2.0),
        Request::text("a").stop(""),
        Request::text("a").logit_bias(320, 1.0),
        Request::text("a").template_variable("unused", true),
    ] {
        assert_eq!(kind(request.clone()), ErrorKind::InvalidInput, "{request:?}");
    }
}
