//! Roles that llama.cpp gives to tokens by their spelling, since many models fail to declare them.

use super::vocabulary::Kind;

#[rustfmt::skip]
const ENDS_GENERATION: &[&str] = &[
    "</s>", "<eos>", "[EOS]", "<EOT>", "_<EOT>", "[EOT]", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>",
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<end_of_utterance>",
    "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>",
    // Padding and the separators of files and repositories end an infill.
    "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]",
    "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>",
];

/// The marks before an infill's prefix, suffix and middle, and before the names of a repository and of a file.
#[rustfmt::skip]
pub(super) const INFILL_MARKS: [&[&str]; 5] = [
    &["<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>", "<|code_prefix|>", "<|prefix|>"],
    &["<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>", "<|code_suffix|>", "<|suffix|>"],
    &["<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>", "<|code_middle|>", "<|middle|>"],
    &["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"],
    &["<|file_sep|>"],
];

/// Makes control tokens of the well-known spellings whose kind is `eligible`, and returns the ids that end a
/// generation: those and the `declared` ones, in ascending order.
pub(super) fn assign_roles(tokens: &mut [(&str, Kind)], declared: Vec<u32>, eligible: fn(Kind) -> bool) -> Vec<u32> {
    let mut marked: Vec<_> = (0..).zip(tokens).filter(|(_, (text, _))| text.ends_with(['>', ']'])).collect();
    let has = |name| marked.iter().any(|(_, (text, _))| *text == name);
    // In the Harmony format and Solar's, `<|end|>` closes one of a reply's several messages. Gemma 4's `</s>` is HTML.
    let is_harmony = (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>"));
    let exempt = [is_harmony.then_some("<|end|>"), has("<|tool_response>").then_some("</s>")];
    marked.retain(|(_, (text, kind))| eligible(*kind) && !exempt.contains(&Some(text)));

    let mut endings = declared;
    for (id, (text, kind)) in marked {
        if ENDS_GENERATION.contains(text) {
            endings.push(id);
            *kind = Kind::Control;
        } else if INFILL_MARKS.iter().any(|marks| marks.contains(text)) {
            *kind = Kind::Control;
        }
    }
    endings.sort_unstable();
    endings.dedup();
    endings
}
