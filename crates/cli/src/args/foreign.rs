//! llama.cpp's flags that puna does not act on. One that only tunes gets a notice; any other is refused.

use std::ffi::OsStr;

use anyhow::{Result, bail};

/// What follows a flag.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    Value,
    /// Perhaps `on`, `off` or the like.
    Switch,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    /// It could change speed or looks, never results, for this reason.
    Tuning(&'static str),
    /// It asks for this feature.
    Lacking(&'static str),
    /// Only these commands act on it.
    Elsewhere(&'static str),
}

pub struct Flag {
    /// Its spellings, without the leading dashes.
    names: &'static str,
    pub takes: Takes,
    verdict: Verdict,
    /// The values that ask for what puna does anyway. `on` covers the bare flag.
    harmless: &'static str,
    /// After `LLAMA_ARG_`.
    variable: &'static str,
    /// Only the server reads that variable.
    is_for_server: bool,
}

const fn flag(names: &'static str, takes: Takes, verdict: Verdict) -> Flag {
    Flag { names, takes, verdict, harmless: "", variable: "", is_for_server: false }
}

impl Flag {
    const fn unless(self, harmless: &'static str) -> Self {
        Self { harmless, ..self }
    }

    const fn or_variable(self, variable: &'static str) -> Self {
        Self { variable, ..self }
    }

    const fn or_server_variable(self, variable: &'static str) -> Self {
        Self { variable, is_for_server: true, ..self }
    }
}

use Takes::{Nothing, Switch, Value};
use Verdict::{Elsewhere, Lacking, Tuning};

const NO_GPU: Verdict = Tuning("this command runs on the CPU");
const PLACING: Verdict = Tuning("puna places this by itself");
const THREADS: Verdict = Tuning("puna manages its own threads");
const MEMORY: Verdict = Tuning("puna manages its own memory");
const LOOKS: Verdict = Tuning("puna has one style of output");
const DRAFTS: Verdict = Tuning("puna measures how far guessing pays");
const SERVER: Verdict = Tuning("puna's server needs no such setting");
const EMBEDDINGS: Verdict = Elsewhere("`puna embed` and `puna serve`");
const NO_JINJA: Verdict = Lacking("chat without Jinja templates");
const YARN: Verdict = Lacking("changing YaRN's finer settings");

#[rustfmt::skip]
static FLAGS: &[Flag] = &[
    // What puna does anyway.
    flag("jinja", Nothing, NO_JINJA).unless("on").or_variable("JINJA"),
    flag("repack", Nothing, MEMORY).unless("on"),
    flag("no-context-shift webui ui mmproj-auto mmproj-offload no-mmproj-offload no-skip-chat-parsing spec-default", Nothing, SERVER).unless("on"),
    flag("cb cont-batching slots cache-prompt prefill-assistant", Nothing, SERVER).unless("on"),

    flag("fa flash-attn", Switch, Tuning("attention is always tiled")).unless("on auto").or_variable("FLASH_ATTN"),
    flag("fitt fit-target fitc fit-ctx", Value, PLACING),
    flag("kvo kv-offload", Nothing, PLACING).unless("on"),
    flag("op-offload bs backend-sampling", Nothing, PLACING),
    flag("nopo no-op-offload no-host fit", Switch, PLACING),
    flag("poll poll-batch prio prio-batch numa C cpu-mask Cr cpu-range cpu-strict", Value, THREADS),
    flag("Cb cpu-mask-batch Crb cpu-range-batch cpu-strict-batch", Value, THREADS),
    flag("kvu kv-unified no-kvu no-kv-unified swa-full ndio no-direct-io", Nothing, MEMORY),
    flag("dt defrag-thold", Value, MEMORY),
    flag("warmup no-warmup", Nothing, Tuning("puna makes no trial run")),
    flag("np parallel", Value, Tuning("this command runs one sequence at a time")),
    flag("s seed", Value, Tuning("this command's results do not depend on chance")),
    flag("dio direct-io", Switch, MEMORY),
    flag("keep", Value, Tuning("this command never shifts the context")).unless("0"),
    flag("draft-min draft-n-min spec-draft-n-min draft-p-min spec-draft-p-min draft-p-split spec-draft-p-split", Value, DRAFTS),
    flag("spec-ngram-mod-n-min spec-ngram-mod-n-max spec-ngram-mod-n-match spec-ngram-size-n spec-ngram-size-m", Value, DRAFTS),
    flag("spec-ngram-simple-size-n spec-ngram-simple-size-m spec-ngram-simple-min-hits spec-ngram-min-hits", Value, DRAFTS),
    flag("lcs lookup-cache-static lcd lookup-cache-dynamic cd ctx-size-draft", Value, DRAFTS),
    flag("ctkd cache-type-k-draft spec-draft-type-k ctvd cache-type-v-draft spec-draft-type-v", Value, MEMORY),
    flag("td threads-draft spec-draft-threads tbd threads-batch-draft spec-draft-threads-batch", Value, THREADS),
    flag("ngld gpu-layers-draft n-gpu-layers-draft spec-draft-ngl devd device-draft spec-draft-device", Value, PLACING),
    flag("threads-http cache-reuse sps slot-prompt-similarity tags ui-config webui-config", Value, SERVER),
    flag("ctxcp ctx-checkpoints swa-checkpoints cpent checkpoint-every-n-tokens", Value, SERVER),
    flag("nocb no-cont-batching cache-idle-slots no-cache-idle-slots perf no-perf", Nothing, SERVER),
    flag("co color log-colors", Switch, LOOKS),
    flag("lv verbosity log-verbosity ptc print-token-count", Value, LOOKS),
    flag("log-prefix no-log-prefix log-timestamps no-log-timestamps simple-io", Nothing, LOOKS),
    flag("v verbose progress", Nothing, LOOKS),

    flag("dr docker-repo", Value, Lacking("Docker repositories")).or_variable("DOCKER_REPO"),
    flag("control-vector control-vector-scaled control-vector-layer-range", Value, Lacking("control vectors")),
    flag("audio", Value, Lacking("audio")),
    flag("adaptive-target adaptive-decay", Value, Lacking("adaptive-p sampling")),
    flag("no-jinja", Nothing, NO_JINJA),
    flag("gan grp-attn-n", Value, Lacking("self-extension")).unless("1").or_variable("GRP_ATTN_N"),
    flag("gaw grp-attn-w", Value, Lacking("self-extension")).unless("512"),
    flag("yarn-ext-factor", Value, YARN).unless("-1").or_variable("YARN_EXT_FACTOR"),
    flag("yarn-attn-factor", Value, YARN).unless("-1").or_variable("YARN_ATTN_FACTOR"),
    flag("yarn-beta-slow", Value, YARN).unless("-1").or_variable("YARN_BETA_SLOW"),
    flag("yarn-beta-fast", Value, YARN).unless("-1").or_variable("YARN_BETA_FAST"),
    flag("in-prefix in-suffix", Value, Lacking("text around each input")),
    flag("in-prefix-bos", Nothing, Lacking("text around each input")),
    flag("mli multiline-input", Nothing, Lacking("multi-line mode (end a line with \\ instead)")),
    flag("bf binary-file", Value, Lacking("binary prompts")),
    flag("verbose-prompt", Nothing, Lacking("listing the prompt's tokens here (use `puna tokenize`)")),
    flag("check-tensors", Nothing, Lacking("checking every weight")),
    flag("log-file oe output-err", Value, Lacking("a second output")),
    flag("embd embedding embeddings", Switch, EMBEDDINGS).unless("off"),
    flag("rerank reranking", Nothing, EMBEDDINGS),
    flag("pooling embd-normalize", Value, EMBEDDINGS),
    flag("attention", Value, Lacking("changing which tokens attend to which")),
    flag("models-dir models-preset models-max", Value, Elsewhere("`puna serve`")),
    flag("sleep-idle-seconds", Value, Elsewhere("`puna serve`")).unless("-1"),
    flag("ui-mcp-proxy webui-mcp-proxy", Nothing, Lacking("a proxy for MCP")),
    flag("path", Value, Lacking("serving files")).or_server_variable("STATIC_PATH"),
    flag("tools", Value, Lacking("running tools itself")).or_server_variable("TOOLS"),
    flag("props", Nothing, Lacking("changing settings while it runs")).unless("off").or_server_variable("ENDPOINT_PROPS"),
    flag("reuse-port", Nothing, Lacking("sharing a port")).unless("off").or_server_variable("REUSE_PORT"),
    flag("spm-infill", Nothing, Lacking("infills with the suffix first")),
    flag("skip-chat-parsing", Nothing, Lacking("unparsed chat replies")).unless("off").or_server_variable("SKIP_CHAT_PARSING"),
    flag("kl-divergence", Nothing, Elsewhere("`puna perplexity`")),
    flag("kl-divergence-base save-all-logits", Value, Elsewhere("`puna perplexity`")),
    flag("hellaswag winogrande multiple-choice", Nothing, Lacking("scoring tasks")),
    flag("ppl-stride ppl-output-type", Value, Lacking("other forms of perplexity")).unless("0"),
    flag("pps tgs", Nothing, Lacking("that kind of benchmark")),
];

/// Calibration runs a few tensors at a time, so it has no use for the flags with which other commands load a model.
#[rustfmt::skip]
static IMATRIX_FLAGS: &[Flag] = &[
    flag("check-tensors no-escape", Nothing, LOOKS).unless("on"),
    flag("ngl gpu-layers n-gpu-layers", Value, NO_GPU).unless("0 auto"),
    flag("dev device sm split-mode ts tensor-split mg main-gpu ncmoe n-cpu-moe ot override-tensor rpc", Value, NO_GPU),
    flag("cmoe cpu-moe nkvo no-kv-offload", Nothing, NO_GPU),
    flag("b batch-size ub ubatch-size", Value, MEMORY),
    flag("mmap no-mmap mlock nr no-repack context-shift", Nothing, MEMORY),
    flag("tb threads-batch", Value, THREADS),
    flag("ofreq output-frequency", Value, Tuning("the file is written once, when it is whole")),
    flag("save-frequency", Value, Lacking("copies of an unfinished importance matrix")).unless("0"),
    flag("ctk cache-type-k ctv cache-type-v", Value, Lacking("calibrating with another type of cache")).unless("f16"),
];

static QUANTIZE_FLAGS: &[Flag] = &[flag("prune-layers", Value, Lacking("pruning layers"))];

static WORKER_FLAGS: &[Flag] =
    &[flag("c cache", Nothing, MEMORY).unless("on"), flag("d device", Value, Lacking("workers on GPUs")).unless("cpu")];

pub fn find(name: &str, command: &str) -> Option<&'static Flag> {
    let tables: &[&[Flag]] = match command {
        "run" | "serve" | "embed" | "bench" | "perplexity" => &[FLAGS],
        "imatrix" => &[IMATRIX_FLAGS, FLAGS],
        "quantize" => &[QUANTIZE_FLAGS],
        "worker" => &[WORKER_FLAGS],
        _ => &[],
    };
    tables.iter().copied().flatten().find(|flag| flag.names.split(' ').any(|known| known == name))
}

/// The flags and variables that are taken with at least one value.
pub fn tolerated() -> impl Iterator<Item = String> {
    let all = [FLAGS, IMATRIX_FLAGS, QUANTIZE_FLAGS, WORKER_FLAGS].into_iter().flatten();
    all.filter(|flag| matches!(flag.verdict, Tuning(_)) || !flag.harmless.is_empty()).flat_map(|flag| {
        let variable = (!flag.variable.is_empty()).then(|| format!("$LLAMA_ARG_{}", flag.variable));
        flag.names.split(' ').map(|name| format!("--{name}")).chain(variable)
    })
}

/// Whether a word is the value of a [`Takes::Switch`] flag, or a list of such.
pub fn is_switch(word: &str) -> bool {
    word.split(',').all(|value| ["on", "off", "auto"].iter().any(|known| means(value, known)))
}

/// llama.cpp has a variable that turns each of several features off.
pub fn is_off(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| means(&value, "off"))
}

pub fn means(value: &str, known: &str) -> bool {
    let spellings = match known {
        "on" => &["on", "1", "true", "enabled"][..],
        "off" => &["off", "0", "false", "disabled"],
        _ => &[known],
    };
    spellings.iter().any(|spelling| value.eq_ignore_ascii_case(spelling))
        || value.parse::<f64>().is_ok_and(|number| known.parse() == Ok(number))
}

/// The flags of this kind that the user gave.
#[derive(Default)]
pub struct Given {
    seen: Vec<&'static str>,
    /// Each reason for having no effect, with the flags that it covers.
    idle: Vec<(&'static str, Vec<String>)>,
}

impl Given {
    pub fn add(&mut self, flag: &'static Flag, spelling: &str, value: Option<&OsStr>) -> Result<()> {
        self.seen.push(flag.names);
        let value = value.map_or("on".into(), OsStr::to_string_lossy);
        if flag.harmless.split_whitespace().any(|known| means(&value, known)) {
            return Ok(());
        }
        match flag.verdict {
            Lacking(feature) => bail!("puna does not support {feature} yet; remove {spelling}"),
            Elsewhere(commands) => bail!("{spelling} is for {commands}; remove it here"),
            Tuning(reason) => match self.idle.iter_mut().find(|(known, _)| *known == reason) {
                Some((_, flags)) if flags.iter().any(|flag| flag == spelling) => {}
                Some((_, flags)) => flags.push(spelling.into()),
                None => self.idle.push((reason, vec![spelling.into()])),
            },
        }
        Ok(())
    }

    /// Adds the `LLAMA_ARG_*` variables that no flag has overridden.
    pub fn add_environment(&mut self, is_server: bool) -> Result<()> {
        for flag in FLAGS.iter().filter(|flag| !flag.variable.is_empty() && (is_server || !flag.is_for_server)) {
            let name = format!("LLAMA_ARG_{}", flag.variable);
            let value = std::env::var_os(&name).filter(|value| !value.is_empty() && !self.seen.contains(&flag.names));
            value.map_or(Ok(()), |value| self.add(flag, &name, Some(&value)))?;
        }
        Ok(())
    }

    pub fn notices(self) -> impl Iterator<Item = String> {
        self.idle.into_iter().map(|(reason, flags)| format!("no effect from {}: {reason}", flags.join(", ")))
    }
}
