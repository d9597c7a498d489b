//! Loading, tokenizing and embedding.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use puna::{EmbedRequest, EncodeOptions, Model};
use puna_server::local::{Local, load_options};

use crate::boundary::{self, give, list, need, object, output, without_zeros};
use crate::status::{PunaStatus, Result, guard};

/// A loaded model.
pub struct PunaModel(pub(crate) Local);

/// Loads a GGUF file, a Hugging Face folder or "owner/repo[:TYPE]", which it downloads if need be.
///
/// `options` is NULL or a JSON object, such as {"context": 4096, "threads": 4}.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_load(
    name: *const c_char,
    options: *const c_char,
    model: Option<&mut MaybeUninit<*mut PunaModel>>,
) -> PunaStatus {
    guard(|| {
        let model = output(model, "model")?;
        // SAFETY: both are null or strings.
        let (name, options) = unsafe { (boundary::text(name, "name")?, object(options, "options")?) };
        let loaded = Model::load_with(name, &load_options(&options)?)?;
        *model = Box::into_raw(Box::new(PunaModel(Local::new(loaded, name.into()))));
        Ok(())
    })
}

/// Frees a model on which no call is in progress. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_model_free(model: *mut PunaModel) {
    guard(|| {
        // SAFETY: it came from `puna_load`, and is not used again.
        drop((!model.is_null()).then(|| unsafe { Box::from_raw(model) }));
        Ok(())
    });
}

/// The most tokens in one request, prompt and reply together.
#[unsafe(no_mangle)]
pub extern "C" fn puna_context(model: Option<&PunaModel>) -> usize {
    model.map_or(0, |model| model.0.model().context())
}

/// The numbers in an embedding.
#[unsafe(no_mangle)]
pub extern "C" fn puna_embedding_width(model: Option<&PunaModel>) -> usize {
    model.map_or(0, |model| model.0.model().embedding_width())
}

/// Gives the array that `make` makes, and its length.
fn give_array<T: Copy>(
    (items, count): (Option<&mut MaybeUninit<*mut T>>, Option<&mut MaybeUninit<usize>>),
    make: impl FnOnce() -> Result<Vec<T>>,
) -> PunaStatus {
    guard(|| {
        let (items, count) = (output(items, "the output")?, need(count, "the output's count")?.write(0));
        let made = make()?;
        (*items, *count) = (give(&made)?, made.len());
        Ok(())
    })
}

/// The tokens of a text. `add_special` adds what the model expects around one, such as BOS. `parse_special` obeys
/// control tokens that are spelled in it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_tokenize(
    model: Option<&PunaModel>,
    text: *const c_char,
    add_special: bool,
    parse_special: bool,
    tokens: Option<&mut MaybeUninit<*mut u32>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> PunaStatus {
    give_array((tokens, count), || {
        let options = EncodeOptions::new().add_special(add_special).parse_special(parse_special);
        // SAFETY: it is null or a string.
        Ok(need(model, "model")?.0.model().tokenizer().encode_with(unsafe { boundary::text(text, "text") }?, options))
    })
}

/// The text of `count` tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_detokenize(
    model: Option<&PunaModel>,
    tokens: *const u32,
    count: usize,
    text: Option<&mut MaybeUninit<*mut c_char>>,
) -> PunaStatus {
    guard(|| {
        // SAFETY: there are so many.
        let (text, tokens) = (output(text, "text")?, unsafe { list(tokens, count, "tokens") }?);
        let decoded = need(model, "model")?.0.model().tokenizer().decode(tokens)?;
        *text = give(without_zeros(&decoded).as_bytes())?.cast();
        Ok(())
    })
}

/// The embeddings of `text_count` texts, end to end, pooled and normalised as the model says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puna_embed(
    model: Option<&PunaModel>,
    texts: *const *const c_char,
    text_count: usize,
    numbers: Option<&mut MaybeUninit<*mut f32>>,
    number_count: Option<&mut MaybeUninit<usize>>,
) -> PunaStatus {
    give_array((numbers, number_count), || {
        // SAFETY: there are so many, and each is null or a string.
        let texts: Result<Vec<_>> =
            unsafe { list(texts, text_count, "texts")?.iter().map(|&text| boundary::text(text, "a text")).collect() };
        let embeddings = need(model, "model")?.0.model().embed(EmbedRequest::texts(texts?))?;
        Ok(embeddings.into_iter().flat_map(|embedding| embedding.values).collect())
    })
}
