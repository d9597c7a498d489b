//! Embeddings and the scores of rerankers.

use puna::{EmbedRequest, ErrorKind, LoadOptions, Model, Pooling, Request};

use crate::support::*;

/// Keys and values are rounded to F16.
const TOLERANCE: f32 = 5e-3;

fn load(name: &str, options: LoadOptions) -> Model {
    Model::load_with(fixture(name), &options).unwrap()
}

fn vector(model: &Model, request: EmbedRequest) -> Vec<f32> {
    model.embed(request).unwrap().remove(0).values
}

fn of_tokens(tokens: &[u32]) -> EmbedRequest {
    EmbedRequest::default().add_tokens(tokens)
}

#[test]
fn texts_are_pooled_and_normalised_as_sentence_transformers_does_it() {
    for (name, pooling) in [("bert", Pooling::Mean), ("xlm-roberta", Pooling::First), ("nomic-bert", Pooling::Mean)] {
        let (answers, ours) = (read_json(&fixture(&format!("{name}.hidden.json"))), converted(&fixture(name)));
        let twin = fixture(&format!("{name}.gguf"));
        for path in [&*fixture(name), &*ours, &twin] {
            let model = Model::load(path).unwrap();
            assert_eq!((model.pooling(), model.embedding_width(), model.generates()), (pooling, 32, false));
            let found = model.embed(EmbedRequest::texts(texts(&answers["texts"]))).unwrap();
            assert_eq!(found.len(), 3);
            for (index, found) in found.iter().enumerate() {
                // llama.cpp's converter does not say whether to normalise.
                let expected = numbers(&answers["embeddings"][index]);
                let expected = if path == twin { unit(&expected) } else { expected };
                assert_eq!(found.tokens, ids(&answers["text_tokens"][index]).len(), "{path:?}");
                assert!(distance(&found.values, &expected) < TOLERANCE, "{path:?}: {found:?} against {expected:?}");
            }
        }
    }
}

#[test]
fn a_request_chooses_its_pooling_normalising_and_dimensions() {
    let answers = read_json(&fixture("bert.hidden.json"));
    let (model, request) = (load("bert", LoadOptions::new()), of_tokens(&ids(&answers["tokens"])));
    let rows = vector(&model, request.clone().pooling(Pooling::None));
    assert_eq!(rows.len(), 70 * 32);
    for (position, expected) in answers["hidden"].as_object().unwrap() {
        assert!(distance(&rows[32 * position.parse::<usize>().unwrap()..][..32], &numbers(expected)) < TOLERANCE);
    }
    let [first, last] = ["0", "69"].map(|position| numbers(&answers["hidden"][position]));
    for (request, expected) in [
        (request.clone().pooling(Pooling::First).normalize(false), first.clone()),
        (request.clone().pooling(Pooling::Last), unit(&last)),
        (request.clone().pooling(Pooling::Last).dimensions(5), unit(&last[..5])),
    ] {
        assert!(distance(&vector(&model, request), &expected) < TOLERANCE);
    }
    let short_rows = vector(&model, request.clone().pooling(Pooling::None).dimensions(4).normalize(true));
    assert!(distance(&short_rows[69 * 4..], &unit(&last[..4])) < TOLERANCE);
    let by_default = vector(&load("bert", LoadOptions::new().pooling(Pooling::First)), request);
    assert!(distance(&by_default, &unit(&first)) < TOLERANCE);
}

/// The fixture has logits, which are a tied model's embeddings times its table of tokens.
#[test]
fn a_decoder_embeds_by_its_last_token_unless_told_otherwise() {
    let answers = read_json(&fixture("qwen35.logits.json"));
    let (model, request) = (load("qwen35", LoadOptions::new().step_tokens(16)), of_tokens(&ids(&answers["tokens"])));
    let checkpoint = puna_format::Checkpoint::open(&fixture("qwen35.gguf")).unwrap();
    let table = checkpoint.tensor("token_embd.weight").unwrap().to_f32();
    let rows = vector(&model, request.clone().pooling(Pooling::None));
    let rows: Vec<_> = rows.chunks(32).collect();
    for (position, expected) in answers["logits"].as_object().unwrap() {
        let row = rows[position.parse::<usize>().unwrap()];
        let logits = table.chunks(32).map(|token| token.iter().zip(row).map(|(a, b)| a * b).sum());
        assert!(distance(&logits.collect::<Vec<_>>(), &numbers(expected)) < 0.02, "at {position}");
    }
    assert!(distance(&vector(&model, request.clone()), &unit(rows[69])) < 1e-6);
    let sum: Vec<f32> = (0..32).map(|column| rows.iter().map(|row| row[column]).sum()).collect();
    assert!(distance(&vector(&model, request.pooling(Pooling::Mean)), &unit(&sum)) < 1e-6);
}

#[test]
fn an_input_has_the_same_bits_alone_and_in_a_batch() {
    let inputs: Vec<Vec<u32>> =
        (0..150).map(|seed| (0..1 + seed * 37 % 256).map(|place| 5 + (place * place + seed) % 59).collect()).collect();
    for name in ["bert", "nomic-bert", "flan-t5", "tiny-llama", "qwen35"] {
        let alone = load(name, LoadOptions::new().threads(1).parallel(1));
        let shared = load(name, LoadOptions::new().threads(2).step_tokens(100).context(256));
        for pooling in [Pooling::Mean, Pooling::None] {
            let batch = inputs.iter().cloned().fold(EmbedRequest::default().pooling(pooling), EmbedRequest::add_tokens);
            let found = shared.embed(batch).unwrap();
            assert_eq!(found.len(), inputs.len());
            for (found, input) in found.iter().zip(&inputs).step_by(7) {
                assert!(found.values == vector(&alone, of_tokens(input).pooling(pooling)), "{name}: {input:?}");
            }
        }
    }
}

#[test]
fn short_inputs_share_a_step() {
    let model = load("bert", LoadOptions::new());
    assert_eq!(model.embed(EmbedRequest::texts(["Hello world."; 100])).unwrap().len(), 100);
    assert_eq!(puna::internal::engine(&model).status().totals.steps, 1);
}

#[test]
fn rerankers_have_the_scores_of_transformers() {
    for name in ["bert-reranker", "xlm-roberta-reranker"] {
        let answers = read_json(&fixture(&format!("{name}.scores.json")));
        for path in [&*fixture(name), &*converted(&fixture(name))] {
            let error = score_error(&Model::load(path).unwrap(), &answers);
            assert!(error < TOLERANCE, "{name} from {path:?} is off by {error}");
        }
    }
    let twin = load("xlm-roberta-reranker.gguf", LoadOptions::new());
    assert!(score_error(&twin, &read_json(&fixture("xlm-roberta-reranker.scores.json"))) < TOLERANCE);
    let error = Model::load(fixture("bert-reranker.gguf")).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("puna convert"), "{error}");
}

#[test]
fn an_input_that_is_too_long_is_refused_by_its_number() {
    // Learnt positions end where they end.
    for name in ["bert", "xlm-roberta", "xlm-roberta.gguf"] {
        let model = load(name, LoadOptions::new().context(1000));
        assert_eq!(model.embed(of_tokens(&[5; 256])).unwrap()[0].tokens, 256);
        let error = model.embed(of_tokens(&[5]).add_tokens([5; 257])).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::PromptTooLong { prompt_tokens: 257, context: 256, .. }), "{error}");
        assert!(error.to_string().starts_with("in input 1,"), "{error}");
    }
    let error = load("bert-reranker", LoadOptions::new()).rerank("Hello", &["world ".repeat(253)]).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::PromptTooLong { prompt_tokens: 257, .. }), "{error}");
}

#[test]
fn what_a_model_cannot_do_is_refused() {
    let [encoder, reranker, decoder] =
        ["bert", "bert-reranker", "tiny-llama"].map(|name| load(name, LoadOptions::new()));
    let hello = || EmbedRequest::texts(["Hello"]);
    let with = |name, options| Model::load_with(fixture(name), &options).map(drop);
    for (result, words) in [
        (encoder.generate(Request::text("Hello")).map(drop), "embed or rerank"),
        (encoder.save_state(&[5], "unwritten").map(drop), "embed or rerank"),
        (encoder.rerank("Hello", &["world"]).map(drop), "not a reranker"),
        (encoder.embed(hello().dimensions(0)).map(drop), "from 1 to this model's 32"),
        (encoder.embed(hello().dimensions(33)).map(drop), "from 1 to this model's 32"),
        (encoder.embed(hello().add_tokens([96])).map(drop), "in input 1, token 96"),
        (encoder.embed(hello().lora_scales([1.0])).map(drop), "for 0 adapters"),
        (reranker.embed(hello()).map(drop), "rerank with it"),
        (decoder.embed(hello().add_text("")).map(drop), "no tokens"),
        (with("bert-reranker", LoadOptions::new().pooling(Pooling::Mean)), "pooling of its own"),
        (with("bert", LoadOptions::new().draft_model(fixture("bert"))), "draft model"),
    ] {
        assert_invalid(result, words);
    }
    assert_eq!(encoder.embed(EmbedRequest::default()).unwrap(), []);
    assert_eq!(reranker.rerank("", &[""]).unwrap()[0].tokens, 3);
}
