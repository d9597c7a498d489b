use puna_models::{Overrides, RopeScaling, build};
use serde_json::json;

use crate::support::*;

#[test]
fn overrides_put_back_the_scaling_that_a_config_lost() {
    let linear = Overrides { rope_scale: Some(4.0), ..Overrides::default() };
    let yarn = Overrides {
        rope_scaling: Some(RopeScaling::Yarn),
        rope_freq_base: Some(300.0),
        yarn_original_context: Some(512),
        ..linear.clone()
    };
    for (name, overrides, context) in [("llama-linear", linear, 1024), ("llama-yarn", yarn, 2048)] {
        let unscaled = with_config(name, json!({"rope_scaling": null, "rope_parameters": null}));
        assert!(error_against(&model(&unscaled).unwrap(), name) > 0.05, "{name} does not depend on its scaling");
        let scaled = build(&unscaled, &overrides).unwrap();
        assert!(error_against(&scaled, name) < TOLERANCE, "{name}");
        assert_eq!(scaled.trained_context, context);
    }
}

#[test]
fn scaling_can_be_turned_off() {
    let scaled = with_key("tiny-llama.gguf", "llama.rope.scaling.factor", 4f32);
    assert!(error_against(&model(&scaled).unwrap(), "tiny-llama") > 0.05);
    let off = Overrides { rope_scaling: Some(RopeScaling::None), ..Overrides::default() };
    assert!(error_against(&build(&scaled, &off).unwrap(), "tiny-llama") < TOLERANCE);
}

#[test]
fn impossible_or_idle_overrides_are_refused() {
    let none = Overrides::default;
    for (overrides, words) in [
        (Overrides { rope_scale: Some(0.0), ..none() }, "scale asked for is 0"),
        (Overrides { rope_freq_base: Some(f32::NAN), ..none() }, "base asked for is NaN"),
        (Overrides { yarn_original_context: Some(0), ..none() }, "cannot be 0"),
        (Overrides { yarn_original_context: Some(64), ..none() }, "not YaRN"),
        (Overrides { rope_scaling: Some(RopeScaling::Yarn), ..none() }, "no factor"),
        (Overrides { rope_scaling: Some(RopeScaling::None), rope_scale: Some(2.0), ..none() }, "turned off"),
    ] {
        assert_says(build(&open("tiny-llama"), &overrides), words);
    }
}
