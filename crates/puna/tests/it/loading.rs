use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use puna::{EncodeOptions, ErrorKind, LoadOptions, Message, MetadataValue, Model, Request, Source, Tokenizer};

use crate::support::fixture;

fn load(options: LoadOptions) -> puna::Result<Model> {
    Model::load_with(fixture("tiny-llama.gguf"), &options)
}

fn overriding(key: &str, value: MetadataValue) -> LoadOptions {
    LoadOptions::new().override_metadata(key, value)
}

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent<T: Send>() {}
    shared::<(Model, Tokenizer, LoadOptions, Request, puna::Canceller, puna::Error)>();
    sent::<puna::Generation>();
    fn spawned(_: impl Future + Send) {}
    spawned(load(LoadOptions::new()).unwrap().generate(Request::text("Hello")).unwrap().next_async());
}

#[test]
fn the_context_is_the_model_s_own_unless_chosen() {
    let model = load(LoadOptions::new()).unwrap();
    assert_eq!((model.architecture(), model.context(), model.trained_context()), ("llama", 256, 256));
    assert_eq!(load(LoadOptions::new().context(1000)).unwrap().context(), 1000);
    assert_eq!(load(overriding("llama.context_length", MetadataValue::Int(99))).unwrap().context(), 99);
}

#[test]
fn failures_have_their_kinds() {
    let kind = |options| load(options).unwrap_err().kind();
    for options in [
        LoadOptions::new().context(0),
        LoadOptions::new().threads(0),
        LoadOptions::new().threads(usize::MAX),
        LoadOptions::new().parallel(0),
        LoadOptions::new().step_tokens(0),
        LoadOptions::new().rope_scale(f32::NAN),
        LoadOptions::new().cache_key_type("f15"),
    ] {
        assert_eq!(kind(options.clone()), ErrorKind::InvalidInput, "{options:?}");
    }
    assert_eq!(kind(LoadOptions::new().chat_template("{% if")), ErrorKind::Template);
    assert_eq!(kind(overriding("general.architecture", MetadataValue::Text("new".into()))), ErrorKind::Unsupported);
    assert_eq!(kind(overriding("llama.block_count", MetadataValue::Int(3))), ErrorKind::InvalidInput);
    assert_eq!(Model::load(fixture("tiny-llama.logits.json")).unwrap_err().kind(), ErrorKind::BadModel);
    // 2 layers of 2 heads of 16 numbers, keys and values, in F16: 256 bytes a token.
    let too_large = kind(LoadOptions::new().context(1 << 40));
    assert!(matches!(too_large, ErrorKind::OutOfMemory { needed_bytes, .. } if needed_bytes == 256 << 40));
    assert_eq!(Model::load("no/such/model.gguf").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_broken_template_fails_only_chats() {
    let model = load(overriding("tokenizer.chat_template", MetadataValue::Text("{% if".into()))).unwrap();
    assert_eq!(model.generate(Request::chat([Message::user("Hello")])).unwrap_err().kind(), ErrorKind::Template);
    assert_eq!(model.generate(Request::text("Hello").max_tokens(1)).unwrap().wait().unwrap().tokens.len(), 1);
}

#[test]
fn the_file_s_sampling_settings_are_defaults() {
    let tokens = |model: &Model, request: Request| model.generate(request).unwrap().wait().unwrap().tokens;
    let request = Request::text("Hello").max_tokens(30).ignore_end(true).seed(1);
    let plain = load(LoadOptions::new()).unwrap();
    let cold = load(overriding("general.sampling.temp", MetadataValue::Float(0.0))).unwrap();
    assert_eq!(tokens(&cold, request.clone()), tokens(&plain, request.clone().temperature(0.0)));
    assert_eq!(tokens(&cold, request.clone().temperature(0.8)), tokens(&plain, request.clone()));
    assert_ne!(tokens(&cold, request.clone()), tokens(&plain, request));
}

/// The folder for the files of `owner/tiny`.
fn new_snapshot(cache: &Path) -> PathBuf {
    let (repository, commit) = (cache.join("models--owner--tiny"), "a".repeat(40));
    let snapshot = repository.join("snapshots").join(&commit);
    [&snapshot, &repository.join("refs")].into_iter().try_for_each(fs::create_dir_all).unwrap();
    fs::write(repository.join("refs/main"), commit).unwrap();
    snapshot
}

#[test]
fn a_cached_checkpoint_is_converted_once_with_progress() {
    let (cache, (sender, reports)) = (tempfile::tempdir().unwrap(), mpsc::channel());
    let snapshot = new_snapshot(cache.path());
    for file in fs::read_dir(fixture("tiny-llama")).unwrap().flatten() {
        fs::copy(file.path(), snapshot.join(file.file_name())).unwrap();
    }
    let options = LoadOptions::new().download_folder(cache.path()).offline(true);
    let options = options.on_conversion(move |at| sender.send((at.model.to_owned(), at.done == at.total)).unwrap());
    let model = Model::load_with("owner/tiny:q8_0", &options).unwrap();
    assert_eq!(model.generate(Request::text("Hello").max_tokens(1)).unwrap().wait().unwrap().tokens.len(), 1);
    assert_eq!(reports.try_iter().last(), Some(("owner/tiny:Q8_0".into(), true)));
    Model::load_with("owner/tiny:Q8_0", &options.clone().draft_model("owner/tiny:Q8_0")).unwrap();
    assert_eq!(reports.try_iter().count(), 0);

    fs::write(snapshot.join("model.safetensors"), "damaged").unwrap();
    assert_eq!(Model::load_with("owner/tiny:F16", &options).unwrap_err().kind(), ErrorKind::BadModel);
}

#[test]
fn a_repository_loads_from_the_cache_when_offline() {
    let cache = tempfile::tempdir().unwrap();
    let options = LoadOptions::new().download_folder(cache.path()).offline(true).hub_token("hf_secret");
    assert!(!format!("{options:?}").contains("hf_secret"));
    assert_eq!(Model::load_with("owner/tiny:BF16", &options).unwrap_err().kind(), ErrorKind::NotFound);

    let snapshot = new_snapshot(cache.path());
    fs::copy(fixture("tiny-llama.gguf"), snapshot.join("tiny-BF16.gguf")).unwrap();
    for source in ["owner/tiny:BF16".into(), Source::repo_file("owner/tiny", "tiny-BF16.gguf")] {
        assert_eq!(Model::load_with(source, &options).unwrap().context(), 256);
    }
}

#[test]
fn a_tokenizer_loads_alone() {
    let tokenizer = Tokenizer::load(fixture("tiny-llama")).unwrap();
    assert_eq!(tokenizer.encode("Hello there"), [305, 280]);
    assert_eq!(tokenizer.encode_with("<|im_end|>", EncodeOptions::new().parse_special(true)), [2]);
    assert_eq!(tokenizer.decode(&tokenizer.encode("<|im_end|> 東京")).unwrap(), "<|im_end|> 東京");
    assert_eq!((tokenizer.token_bytes(280), tokenizer.token_bytes(320)), (Some(&b" there"[..]), None));
    assert_eq!(tokenizer.decode(&[320]).unwrap_err().kind(), ErrorKind::InvalidInput);
}
