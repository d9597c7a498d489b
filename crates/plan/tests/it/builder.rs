use std::sync::Arc;

use puna_format::{Tensor, TensorType};
use puna_plan::*;

use crate::support::*;

/// Tries an operation on the embedded tokens.
#[track_caller]
fn refused(words: &str, attempt: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId, PlanError>) {
    let mut plan = Builder::default();
    let x = plan.embed(table()).unwrap();
    let message = attempt(&mut plan, x).unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn tensors_must_fit_their_input() {
    refused("w has shape [4, 7] where the model needs 8 columns", |plan, x| {
        plan.linear(x, tensor("w", &[4, 7]).into())
    });
    refused("needs a matrix", |plan, _| plan.embed(tensor("w", &[8])));
    refused("needs a matrix", |plan, _| plan.embed(tensor("w", &[0, 8])));
    refused("needs a matrix", |plan, _| plan.embed(Tensor { shape: vec![99, 8], ..table() }));
    refused("has type I32", |plan, _| plan.embed(Tensor { ty: TensorType::I32, ..table() }));
    refused("needs [8]", |plan, x| plan.rms_norm(x, &tensor("w", &[1, 8]), 0.0));
    refused("bias of table", |plan, x| plan.linear(x, Linear { weight: table(), bias: Some([0.0].into()) }));
    refused("up has shape [5, 8]", |plan, x| {
        let layers = [("gate", [4, 8]), ("up", [5, 8]), ("down", [8, 4])];
        plan.gated_feed_forward(x, layers.map(|(name, shape)| tensor(name, &shape).into()), Activation::Silu)
    });
}

#[test]
fn settings_must_be_possible() {
    let rope = |head, frequencies: &[f32]| Arc::new(Rope::new(head, Pairing::Adjacent, frequencies.to_vec(), 1.0));
    refused("epsilon is -1", |plan, x| plan.rms_norm(x, &tensor("w", &[8]), -1.0));
    refused("heads of 3", |plan, x| plan.rope(x, &rope(3, &[1.0])));
    refused("turns 4 numbers", |plan, x| plan.rope(x, &rope(2, &[1.0, 1.0])));
    refused("not finite", |plan, x| plan.rope(x, &rope(2, &[f32::NAN])));
    for (query, key_value) in [(0, 0), (2, 0), (3, 3), (2, 1), (2, 4)] {
        refused("do not divide", |plan, x| plan.attention([x; 3], Heads { query, key_value }, 1.0, Mask::Causal));
    }
    let heads = Heads { query: 2, key_value: 2 };
    refused("scale is 0", |plan, x| plan.attention([x; 3], heads, 0.0, Mask::Causal));
    refused("window is empty", |plan, x| plan.attention([x; 3], heads, 1.0, Mask::Window(0)));
}

#[test]
fn rows_are_selected_once_and_after_attention() {
    refused("selected twice", |plan, x| plan.select_rows(x).and_then(|x| plan.select_rows(x)));
    refused("are added", |plan, x| plan.select_rows(x).and_then(|selected| plan.add(x, selected)));
    refused("attention comes after", |plan, x| {
        let x = plan.select_rows(x)?;
        plan.attention([x; 3], Heads { query: 1, key_value: 1 }, 1.0, Mask::Causal)
    });
    let mut unselected = Builder::default();
    unselected.embed(table()).unwrap();
    assert!(unselected.finish().is_err() && Builder::default().finish().is_err());
}

#[test]
fn layers_are_grouped_by_their_needs() {
    let layers = vec![CacheShape { heads: 1, key_width: 4, value_width: 4 }];
    let needs = [MemoryNeed::FullAttention, MemoryNeed::SlidingWindow(WINDOW)];
    assert_eq!(plan().memory(), needs.map(|need| MemoryGroup { need, layers: layers.clone() }));
}
