//! Pictures, against transformers' answers for tiny models of each family.

use std::path::{Path, PathBuf};

use puna::{ErrorKind, Finish, Image, LoadOptions, Message, Model, Part, Reply, Request};
use puna_convert::Draft;
use puna_format::{Checkpoint, Tensor};
use serde_json::Value;

use crate::support::*;

const FAMILIES: [&str; 10] = [
    "gemma3",
    "idefics3",
    "llava",
    "llava-next",
    "llava-padded",
    "qwen2-vl",
    "qwen25-vl",
    "qwen3-vl",
    "qwen3-vl-moe",
    "qwen35",
];

pub fn vision(name: &str) -> PathBuf {
    fixture(&format!("vision/{name}"))
}

fn options() -> LoadOptions {
    LoadOptions::new().threads(1).context(512)
}

fn load(name: &str) -> Model {
    Model::load_with(vision(name), &options()).unwrap()
}

fn picture(name: &str) -> Image {
    Image::open(vision(&format!("pictures/{name}.png"))).unwrap()
}

/// A word in lower case names a picture.
fn message<S: AsRef<str>>(parts: &[S]) -> Message {
    let part = |part: &str| match part.bytes().all(|byte| byte.is_ascii_lowercase()) {
        true => Part::Image(picture(part)),
        false => Part::Text(part.into()),
    };
    Message::user("").with_parts(parts.iter().map(|text| part(text.as_ref())))
}

fn traced(request: Request) -> Request {
    request.max_tokens(6).ignore_end(true).seed(1).logprobs(3)
}

fn ask(parts: &[&str]) -> Request {
    traced(Request::chat([message(parts)]))
}

fn error_of(model: &Model, request: Request, case: &Value) -> f32 {
    let top = reply(model, request.max_tokens(1).temperature(0.0).logprobs(40)).tokens.remove(0).top;
    let expected: Vec<(u32, f32)> = serde_json::from_value(case["next"].clone()).unwrap();
    let own = |id| top.iter().find(|other| other.id == id).map_or(f32::MIN, |other| other.logprob);
    expected[..5].iter().map(|&(id, logprob)| (own(id) - logprob).abs()).fold(0.0, f32::max)
}

/// The largest error in the five likeliest next tokens' log-probabilities.
pub fn answers_error(model: &Model, cases: &Value) -> f32 {
    let of_case = |case: &Value| {
        let request = Request::chat([message(&texts(&case["parts"]))]);
        assert_eq!(model.prompt_tokens(&request).unwrap(), ids(&case["tokens"]), "{}", case["parts"]);
        error_of(model, request, case)
    };
    let errors: Vec<_> = cases.as_array().unwrap().iter().map(of_case).collect();
    println!("off by {errors:.4?}");
    errors.into_iter().reduce(f32::max).unwrap()
}

/// Checks that the views have the very bytes of transformers', and returns for how many pictures.
pub fn check_pixels(folder: &Path, cases: &Value) -> usize {
    let processor = puna_models::towers::build(&Checkpoint::open(folder).unwrap()).unwrap().processor;
    let check = |case: &Value| {
        let file = std::fs::read(vision(&format!("pictures/{}.png", case["parts"][0].as_str().unwrap()))).unwrap();
        let views = processor.views(&puna_vision::decode(&file).unwrap());
        let levels = views.iter().flat_map(|view| view.pixels.as_flattened());
        let (low, high) = levels.fold((1, 0), |(low, high), &level| {
            ((low + u32::from(level)) % 65521, (high + low + u32::from(level)) % 65521)
        });
        assert_eq!(case["pixels_adler32"], high << 16 | low, "{folder:?} {}", case["parts"]);
    };
    cases.as_array().unwrap().iter().filter(|case| case["pixels_adler32"].is_number()).map(check).count()
}

pub fn cases(name: &str) -> Value {
    read_json(&vision(&format!("{name}.answers.json")))["cases"].take()
}

#[test]
fn every_family_matches_transformers() {
    for name in FAMILIES {
        assert!(answers_error(&load(name), &cases(name)) < 0.01, "{name}");
        assert_eq!(check_pixels(&vision(name), &cases(name)), if name.starts_with("qwen") { 0 } else { 3 });
    }
}

#[test]
fn so_do_llama_cpp_s_files() {
    for name in FAMILIES.into_iter().filter(|&name| name != "llava") {
        // They do not state the bounds on a picture's size, nor a window's.
        let (mut options, mut projector) =
            (options(), Checkpoint::open(&vision(&format!("mmproj-{name}.gguf"))).unwrap());
        let puna_format::Settings::Gguf(metadata) = projector.settings_mut() else { unreachable!() };
        metadata.insert("clip.vision.window_size", puna_format::Value::U32(24));
        if name.starts_with("qwen") {
            options = options.image_min_tokens(8).image_max_tokens(50);
        }
        let projector = written(Draft::open(&projector, "").unwrap());
        let model = Model::load_with(vision(&format!("{name}.gguf")), &options.projector(&*projector)).unwrap();
        assert!(answers_error(&model, &cases(name)) < 0.01, "{name}");
    }
}

#[test]
fn so_do_converted_files_which_have_llama_cpp_s_tensors() {
    for name in FAMILIES {
        let checkpoint = Checkpoint::open(&vision(name)).unwrap();
        let (text, projector) =
            (converted(&vision(name)), written(Draft::of_projector(&checkpoint, name).unwrap().unwrap()));
        let model = Model::load_with(&*text, &options().projector(&*projector)).unwrap();
        assert!(answers_error(&model, &cases(name)) < 0.01, "{name}");
        if !name.starts_with("llava") {
            let contents = |path: &Path| {
                let describe = |tensor: &Tensor| (tensor.name.clone(), (tensor.shape.clone(), tensor.to_f32()));
                Checkpoint::open(path)
                    .unwrap()
                    .tensors()
                    .iter()
                    .map(describe)
                    .collect::<std::collections::BTreeMap<_, _>>()
            };
            let (ours, theirs) = (contents(&projector), contents(&vision(&format!("mmproj-{name}.gguf"))));
            assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>());
            for ((tensor, ours), theirs) in ours.iter().zip(theirs.values()) {
                assert!(ours.0 == theirs.0 && distance(&ours.1, &theirs.1) < 1e-6, "{name} {tensor}");
            }
        }
    }
}

#[test]
fn mobile_vlm_matches_llama_cpp() {
    for kind in ["ldp", "ldpv2"] {
        let model =
            Model::load_with(vision("llava-padded.gguf"), &options().projector(vision(&format!("mmproj-{kind}.gguf"))))
                .unwrap();
        let case = read_json(&vision(&format!("{kind}.answers.json")));
        let request = Request::text_with_images(case["prompt"].as_str().unwrap(), [picture("square")]);
        assert_eq!(model.prompt_tokens(&request).unwrap().len(), case["length"]);
        let error = error_of(&model, request, &case);
        assert!(error < 0.01, "{kind}: {error}");
    }
}

#[test]
fn a_reply_has_the_same_bits_however_it_is_computed() {
    let questions: [&[&str]; 4] = [&["wide", "A?"], &["wide", "B?"], &["tall", "A?"], &["Two:", "tiny", "wide", "A?"]];
    for name in ["gemma3", "idefics3", "qwen25-vl", "qwen35"] {
        let plain = Model::load_with(vision(name), &options().prompt_lookup(false)).unwrap();
        let alone = questions.map(|parts| reply(&plain, ask(parts).cache(false)).tokens);
        for options in [options().step_tokens(5).threads(2), options().step_tokens(24).context(160).parallel(2)] {
            let model = Model::load_with(vision(name), &options).unwrap();
            let started: Vec<_> =
                questions.iter().cycle().take(8).map(|parts| model.generate(ask(parts)).unwrap()).collect();
            for (generation, expected) in started.into_iter().zip(alone.iter().cycle()) {
                assert_eq!(&generation.wait().unwrap().tokens, expected, "{name}");
            }
        }
    }
}

#[test]
fn the_cache_covers_a_picture_and_no_other() {
    let pictured = |pixel: u8| {
        let mut file = std::fs::read(vision("pictures/kinds/rgb.bmp")).unwrap();
        file[60] = pixel;
        Message::user("").with_parts([Part::Text("Look. ".into()), Part::Image(Image::from_bytes(file).unwrap())])
    };
    for name in ["gemma3", "idefics3", "llava-next", "qwen3-vl"] {
        let model = load(name);
        let about =
            |pixel, question: &str| traced(Request::chat([pictured(pixel).with_parts([Part::Text(question.into())])]));
        let tokens = model.prompt_tokens(&about(0, "A")).unwrap();
        let [first, last] =
            [tokens.iter().position(|&id| id == 3), tokens.iter().rposition(|&id| id == 3)].map(Option::unwrap);
        let cached = |request| reply(&model, request).summary.cached_tokens;
        assert_eq!(cached(about(0, "A")), 0);
        assert!(cached(about(0, "B")) > last, "{name}");
        assert!(cached(about(255, "A")) <= first && cached(traced(Request::tokens(tokens))) <= first, "{name}");
    }
}

#[test]
fn typed_placeholders_stay_text() {
    for (name, typed) in [("idefics3", "<image>"), ("gemma3", "<start_of_image>"), ("qwen2-vl", "<|image_pad|>")] {
        let model = load(name);
        let controls = |text| {
            model.prompt_tokens(&ask(&["wide", text])).unwrap().into_iter().filter(|&id| id < 6).collect::<Vec<_>>()
        };
        assert_eq!(controls(&format!("Is {typed} <__media__> here?")), controls("Is it here?"));
    }
}

#[test]
fn a_template_that_knows_no_pictures_gets_them_written_in() {
    let [own, plain] = [options(), options().chat_template("chatml")]
        .map(|options| Model::load_with(vision("qwen2-vl"), &options).unwrap());
    let request =
        Request::chat([Message::system("Be brief.").with_image(picture("tiny")), message(&["A", "wide", "B"])]);
    assert_eq!(plain.prompt_tokens(&request).unwrap(), own.prompt_tokens(&request).unwrap());
    let deaf = Model::load_with(vision("qwen2-vl"), &options().chat_template("{{ 'Hello' }}")).unwrap();
    assert_eq!(deaf.generate(request).unwrap_err().kind(), ErrorKind::Template);
}

#[test]
fn limits_on_a_picture_s_tokens_are_obeyed_or_refused() {
    let rows = |name, options: LoadOptions, picture| {
        let tokens = Model::load_with(vision(name), &options)?.prompt_tokens(&ask(&[picture, "A"]))?;
        Ok(tokens.iter().filter(|&&id| id == 3).count())
    };
    assert_eq!(rows("idefics3", options(), "square").unwrap(), 40);
    assert_eq!(rows("idefics3", options().image_max_tokens(39), "square").unwrap(), 20);
    assert_eq!(rows("idefics3", options().image_max_tokens(19), "square").unwrap(), 4);
    assert_eq!(rows("qwen2-vl", options().image_max_tokens(9), "square").unwrap(), 9);
    assert_eq!(rows("qwen2-vl", options().image_min_tokens(100), "square").unwrap(), 100);
    assert_invalid(rows("gemma3", options().image_max_tokens(15), "square"), "16 to 16 tokens");
    assert_invalid(rows("qwen2-vl", options().image_max_tokens(0), "square"), "no room");
}

#[test]
fn mistakes_are_refused_with_their_causes() {
    let question = || ask(&["wide", "A?"]);
    assert_invalid(Model::load(fixture("tiny-llama.gguf")).unwrap().generate(question()), "no vision tower");
    let blind = Model::load_with(vision("gemma3"), &options().vision(false)).unwrap();
    assert!(!blind.sees_images() && load("gemma3.gguf").sees_images());
    assert_invalid(blind.generate(question()), "without its vision tower");
    assert_invalid(
        Model::load_with(fixture("gemma4"), &puna::internal::timed(options(), None))
            .unwrap()
            .generate(Request::text_with_images("", [picture("tiny")])),
        "cannot see",
    );

    let with_projector = |projector| Model::load_with(vision("qwen2-vl.gguf"), &options().projector(vision(projector)));
    assert_invalid(with_projector("mmproj-qwen3-vl.gguf"), "made for it");
    assert_invalid(with_projector("gemma3.gguf"), "not a vision projector");
    assert_invalid(Model::load(vision("mmproj-gemma3.gguf")), "not a model");

    let (model, mut file) = (load("idefics3"), std::fs::read(vision("pictures/wide.png")).unwrap());
    file.truncate(file.len() - 60);
    let damaged = message(&["tiny", "A?"]).with_image(Image::from_bytes(file).unwrap());
    assert_invalid(model.generate(Request::chat([damaged])), "image 2: the image cannot be decoded");
    assert_invalid(model.generate(Request::text_with_images("No mark", [picture("tiny")])), "<__media__>");
    let marked = Request::text_with_images("<__media__>", [picture("tiny")]);
    assert_invalid(model.generate(marked.parse_special(false)), "always obeys control tokens");
    let error = model.generate(ask(&["square"; 12]).context_shift(1)).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::PromptTooLong { context: 512, .. }), "{error}");
}

#[test]
fn a_shift_keeps_the_picture_and_a_cancelled_request_ends() {
    let model = Model::load_with(vision("qwen2-vl"), &options().context(96)).unwrap();
    let Reply { summary, .. } = reply(&model, ask(&["square", "A?"]).max_tokens(150).context_shift(1));
    assert!(summary.generated_tokens == 150 && summary.dropped_tokens > 0);
    let generation = model.generate(ask(&["wide", "A?"]).max_tokens(usize::MAX).context_shift(1)).unwrap();
    generation.canceller().cancel();
    assert_eq!(generation.wait().unwrap().summary.finish, Finish::Cancelled);
}
