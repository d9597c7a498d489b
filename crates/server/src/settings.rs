//! The fields that every generating route takes: sampling, limits and constraints.

use puna::Request;
use puna::internal::with;
use puna_sample::SamplingParams;
use serde_json::{Value, json};

use crate::app::App;
use crate::error::Result;
use crate::fields::Field;
use crate::routes::adapters;

/// llama.cpp's way to ask for a fresh seed, besides -1.
const FRESH_SEED: u64 = u32::MAX as u64;

const MOST_SAMPLERS: usize = 32;
/// Of all the texts in a logit bias.
const MOST_BIASED_BYTES: usize = 1 << 16;

/// A setting's names, how to set it, and how to read it back.
type Setting<T> = (&'static [&'static str], fn(Request, T) -> Request, fn(&SamplingParams) -> T);

pub const NUMBERS: [Setting<f32>; 16] = [
    // llama.cpp takes a negative temperature as greedy.
    (&["temperature"], |request, value| request.temperature(value.max(0.0)), |params| params.temperature),
    (&["top_p"], Request::top_p, |params| params.top_p),
    (&["min_p"], Request::min_p, |params| params.min_p),
    (&["typical_p"], Request::typical_p, |params| params.typical_p),
    (&["top_n_sigma"], Request::top_n_sigma, |params| params.top_n_sigma),
    (&["xtc_probability"], Request::xtc_probability, |params| params.xtc_probability),
    (&["xtc_threshold"], Request::xtc_threshold, |params| params.xtc_threshold),
    (&["dynatemp_range"], Request::dynamic_temperature_range, |params| params.dynatemp_range),
    (&["dynatemp_exponent"], Request::dynamic_temperature_exponent, |params| params.dynatemp_exponent),
    (&["mirostat_tau"], Request::mirostat_target, |params| params.mirostat_tau),
    (&["mirostat_eta"], Request::mirostat_rate, |params| params.mirostat_eta),
    (&["repeat_penalty", "repetition_penalty"], Request::repeat_penalty, |params| params.repeat_penalty),
    (&["presence_penalty"], Request::presence_penalty, |params| params.presence_penalty),
    (&["frequency_penalty"], Request::frequency_penalty, |params| params.frequency_penalty),
    (&["dry_multiplier"], Request::dry_multiplier, |params| params.dry_multiplier),
    (&["dry_base"], Request::dry_base, |params| params.dry_base),
];

/// For each, -1 is no limit.
pub const COUNTS: [Setting<usize>; 5] = [
    (&["top_k"], Request::top_k, |params| params.top_k),
    (&["repeat_last_n"], Request::penalty_window, |params| params.repeat_last_n),
    (&["dry_penalty_last_n"], Request::dry_window, |params| params.dry_last_n),
    (&["dry_allowed_length"], Request::dry_allowed_length, |params| params.dry_allowed_length),
    (
        &["mirostat", "mirostat_mode"],
        |request, version| request.mirostat(version.min(255) as u8),
        |params| params.mirostat.into(),
    ),
];

const UNSUPPORTED: &[(&str, &str)] = &[
    ("grammar_lazy", "offer `tools`, whose grammar begins at their mark"),
    ("post_sampling_probs", "log-probabilities are those before sampling"),
    ("image_data", "send images as `multimodal_data`, or in a chat"),
];

/// Applies the operator's defaults, and then the body's fields. `format` is its field for the format of the answer.
pub fn apply(app: &App, body: &Field, request: Request, is_chat: bool, format: &Field) -> Result<Request> {
    body.refuse(UNSUPPORTED)?;
    body.get("min_keep").count(0..=1)?;
    if body.get("adaptive_target").optional::<f32>()?.is_some_and(|target| target >= 0.0) {
        return Err(body.get("adaptive_target").fail("is not supported; use another sampler"));
    }
    let mut request = app.with_defaults(request, is_chat).lora_scales(adapters::scales(app, body)?);
    for (names, set, _) in NUMBERS {
        // Clients fill in zeros for the samplers that they do not use.
        let is_unused = names[0] == "dry_base"
            && body.any(names).value.as_f64() == Some(0.0)
            && body.value["dry_multiplier"].as_f64().is_none_or(|n| n == 0.0);
        request = with(request, body.any(names).optional()?.filter(|_| !is_unused), set);
    }
    for (names, set, _) in COUNTS {
        request = with(request, body.any(names).limit()?, set);
    }
    // llama.cpp's -2 is "until the context is full".
    let limits = ["max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"].map(|name| body.get(name));
    let limits = limits
        .iter()
        .filter(|limit| limit.value != -2 || app.config.keep.is_some())
        .map(Field::limit)
        .collect::<Result<Vec<_>>>()?;
    request = with(request, limits.into_iter().flatten().min().filter(|&most| most != usize::MAX), Request::max_tokens);
    request = with(request, body.get("min_tokens").count(0..=usize::MAX)?, Request::min_tokens);
    request = with(request, body.get("ignore_eos").optional()?, Request::ignore_end);
    request = with(request, body.get("cache_prompt").optional()?, Request::cache);
    request = with(request, body.get("return_progress").optional()?, Request::progress);

    let seed = body.get("seed");
    let seed = seed
        .value
        .as_u64()
        .map_or_else(|| seed.optional::<i64>().map(|seed| seed.map(|seed| seed as u64)), |seed| Ok(Some(seed)))?;
    request = with(request, seed.filter(|&seed| seed != FRESH_SEED && seed != u64::MAX), Request::seed);
    let stops = [body.get("stop").strings()?, body.get("stop_sequences").strings()?].concat();
    request = stops.into_iter().filter(|stop| !stop.is_empty()).fold(request, Request::stop);
    let breakers = body.get("dry_sequence_breakers");
    request = with(request, breakers.is_given().then(|| breakers.strings()).transpose()?, Request::dry_breakers);
    request = match body.get("samplers") {
        names if names.value.as_str().map(str::len).or(names.value.as_array().map(Vec::len)) > Some(MOST_SAMPLERS) => {
            return Err(names.fail(format_args!("has over {MOST_SAMPLERS} entries; give fewer")));
        }
        Field { value: Value::String(letters), .. } => request.samplers(letters.chars()),
        names if names.is_given() => request.samplers(names.strings()?),
        _ => request,
    };
    constrain(body, format, bias(app, &body.get("logit_bias"), request)?)
}

pub fn token_id(app: &App, field: &Field) -> Result<u32> {
    let id = field.count(0..=app.model.tokenizer().vocabulary_size() - 1)?;
    id.map(|id| id as u32).ok_or_else(|| field.mismatch("a token id"))
}

/// An object or a list of pairs, from a token's id or a text to a number or `false`.
fn bias(app: &App, field: &Field, mut request: Request) -> Result<Request> {
    let (tokenizer, mut pairs) = (app.model.tokenizer(), Vec::new());
    let mut bytes = 0;
    let mut encode = |text: &str| {
        bytes += text.len();
        let is_short = bytes <= MOST_BIASED_BYTES;
        is_short
            .then(|| tokenizer.encode(text))
            .ok_or_else(|| field.fail(format_args!("has over {MOST_BIASED_BYTES} bytes of text; use token ids")))
    };
    if let Some(biases) = field.value.as_object() {
        for key in biases.keys() {
            let tokens = match key.parse::<i64>() {
                Ok(id) if (0..tokenizer.vocabulary_size() as i64).contains(&id) => vec![id as u32],
                Ok(id) => {
                    return Err(
                        field.fail(format_args!("names the token {id}; use ids below {}", tokenizer.vocabulary_size()))
                    );
                }
                Err(_) => encode(key)?,
            };
            pairs.push((tokens, field.get(key)));
        }
    } else {
        for pair in field.items()? {
            let Ok([token, amount]) = <[_; 2]>::try_from(pair.items()?.take(3).collect::<Vec<_>>()) else {
                return Err(pair.mismatch("a token and its bias"));
            };
            pairs.push((
                token.value.as_str().map_or_else(|| token_id(app, &token).map(|id| vec![id]), &mut encode)?,
                amount,
            ));
        }
    }
    if pairs.len() > tokenizer.vocabulary_size() + MOST_BIASED_BYTES {
        return Err(field.fail("has more entries than there are tokens; name each once"));
    }
    for (tokens, amount) in pairs {
        let amount = if amount.value == false { f32::NEG_INFINITY } else { amount.need()? };
        request = tokens.into_iter().fold(request, |request, token| request.logit_bias(token, amount));
    }
    Ok(request)
}

fn constrain(body: &Field, format: &Field, request: Request) -> Result<Request> {
    let (grammar, regex, schema) = (body.get("grammar").text()?, body.get("regex").text()?, body.get("json_schema"));
    let formatted = schema_of(format)?;
    match (grammar, regex, schema.is_given().then(|| schema.value.clone()), formatted) {
        ("", "", None, None) => Ok(request),
        (_, "", None, None) => Ok(request.grammar(grammar)),
        ("", _, None, None) => Ok(request.regex(regex)),
        ("", "", Some(schema), None) | ("", "", None, Some(schema)) => Ok(request.json_schema(schema)),
        _ => Err(body
            .any(&["grammar", "regex", "json_schema"])
            .fail("is not the only constraint on the answer; keep one")),
    }
}

/// The schema of a `response_format`, or of its like in the other APIs.
fn schema_of(format: &Field) -> Result<Option<Value>> {
    if format.clone().object()?.value.as_object().is_none_or(|fields| fields.is_empty()) {
        return Ok(None);
    }
    let wrapper = format.get("json_schema").object()?;
    let schema = if wrapper.is_given() { wrapper.get("schema") } else { format.get("schema") };
    match format.get("type").one_of(&["text", "json_object", "json_schema"])? {
        "text" => Ok(None),
        "json_object" if !schema.is_given() => Ok(Some(json!({"type": "object"}))),
        _ if schema.value.is_object() || schema.value.is_boolean() => Ok(Some(schema.value.clone())),
        _ => Err(schema.mismatch("a JSON schema")),
    }
}

/// The settings as llama-server reports them.
pub fn report(params: &SamplingParams, max_tokens: usize, stop: &[String], lora_scales: &[f32]) -> Value {
    let count = |count: usize| i64::try_from(count).unwrap_or(-1);
    let order: Vec<_> = params.order.iter().map(|step| step.name()).collect();
    let mut settings = json!({"seed": params.seed, "n_predict": count(max_tokens), "max_tokens": count(max_tokens), "stop": stop, "samplers": order});
    settings["lora"] = adapters::report(lora_scales);
    NUMBERS.iter().for_each(|(names, _, get)| settings[names[0]] = get(params).into());
    COUNTS.iter().for_each(|(names, _, get)| settings[names[0]] = count(get(params)).into());
    settings
}
