//! Changes to a template's source, for what minijinja has no setting to do as transformers' Jinja does.

use minijinja::Environment;

pub(super) fn for_minijinja(source: &str) -> String {
    // Jinja reads every kind of line end in a template as \n.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    with_escaping_sums(&without_generation_tags(&source))
}

/// transformers' `{% generation %}` only tells training which text is the assistant's. `with` is a block that likewise
/// prints its body in a scope of its own.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |after_opening: &str| {
        let name = after_opening.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match name {
            Some("generation" | "endgeneration") => after_opening.replacen("generation", "with", 1),
            _ => after_opening.to_owned(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// In Python, `a|safe + b` escapes `b` for HTML even with escaping off. This turns it on where such a sum is printed.
fn with_escaping_sums(source: &str) -> String {
    let rewrite = |after_opening: &str| {
        let (tag, rest) = after_opening.split_once("}}")?;
        let is_sum = tag.contains("safe") && tag.replace(' ', "").contains("|safe+");
        let sum = tag.trim_matches('-');
        (is_sum && Environment::empty().compile_expression(sum).is_ok()).then(|| {
            // Empty tags on both sides keep the original's effect on the whitespace around it.
            let [left, right] = [tag.starts_with('-'), tag.ends_with('-')].map(|trims| if trims { "-" } else { "" });
            let block = ["{% autoescape true %}{{ (", sum, ")|safe }}{% endautoescape %}"].concat();
            [left, " '' }}", &block, "{{ '' ", right, "}}", rest].concat()
        })
    };
    source.split("{{").map(|part| rewrite(part).unwrap_or_else(|| part.into())).collect::<Vec<_>>().join("{{")
}
