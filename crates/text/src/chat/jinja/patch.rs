//! Compiles a template, and changes the instructions that minijinja has no hook for.

use std::collections::BTreeMap;

use minijinja::Error;
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions};
use minijinja::syntax::SyntaxConfig;

use super::operators::*;

const NAME: &str = "template";
/// Filters that put their input a level deeper, or may call one that does.
const NESTING_FILTERS: [&str; 5] = ["batch", "dictsort", "groupby", "map", "slice"];

type Blocks<'a> = BTreeMap<&'a str, Instructions<'a>>;

pub(super) fn compile<'a>(source: &'a str, syntax: &SyntaxConfig) -> Result<(Instructions<'a>, Blocks<'a>), Error> {
    let mut generator = CodeGenerator::new(NAME, source);
    generator.compile_stmt(&machinery::parse(source, NAME, syntax.clone())?);
    let (main, blocks) = generator.finish();
    Ok((patched(&main, source), blocks.iter().map(|(&name, block)| (name, patched(block, source))).collect()))
}

fn patched<'a>(original: &Instructions<'a>, source: &'a str) -> Instructions<'a> {
    let (mut steps, mut new_places) = (Vec::new(), vec![0]);
    for (place, instruction) in (0..).map_while(|place| Some((place, original.get(place)?))) {
        let previous = place.checked_sub(1).and_then(|place| original.get(place));
        let line = original.get_line(place).unwrap_or(1);
        steps.extend(replacement(instruction, previous).into_iter().map(|step| (step, line)));
        new_places.push(steps.len() as u32);
    }
    let mut patched = Instructions::new(NAME, source);
    for (mut step, line) in steps {
        if let Instruction::BuildMacro(_, target, _)
        | Instruction::Iterate(target)
        | Instruction::Jump(target)
        | Instruction::JumpIfFalse(target)
        | Instruction::JumpIfFalseOrPop(target)
        | Instruction::JumpIfTrueOrPop(target) = &mut step
        {
            *target = new_places[*target as usize];
        }
        patched.add_with_line(step, line as u16);
    }
    patched
}

fn replacement<'a>(instruction: &Instruction<'a>, previous: Option<&Instruction>) -> Vec<Instruction<'a>> {
    use Instruction::*;
    let call = |name, operands| CallFunction(name, Some(operands));
    let is_dict_method = |name: &str| DICT_METHODS.contains(&name);
    match instruction.clone() {
        Add => vec![call(ADD, 2)],
        StringConcat => vec![call(CONCATENATE, 2)],
        Rem => vec![call(REMAINDER, 2)],
        GetAttr(name) if is_dict_method(name) => vec![LoadConst(name.into()), call(ATTRIBUTE, 2)],
        GetItem if matches!(previous, Some(LoadConst(key)) if key.as_str().is_some_and(is_dict_method)) => {
            vec![call(ITEM, 2)]
        }
        step @ PushLoop(_) => vec![call(LOOP_ITEMS, 1), step],
        step @ SetAttr(_) => vec![call(ASSIGNMENT, 2), UnpackList(2), step],
        step @ (Slice | ApplyFilter("reverse" | "items", ..)) => vec![step, call(EAGER, 1)],
        step @ (BuildList(_) | BuildMap(_) | BuildTuple(_) | Mul) => vec![step, call(MEASURED, 1)],
        step @ ApplyFilter(name, ..) if NESTING_FILTERS.contains(&name) => vec![step, call(MEASURED, 1)],
        // minijinja charges for a comparison as if all values were small.
        step @ (Eq | Ne | Lt | Lte | Gt | Gte) if !matches!(previous, Some(LoadConst(_))) => {
            vec![call(MEASURED, 1), step]
        }
        In if !matches!(previous, Some(LoadConst(_))) => vec![call(HAYSTACK, 1), In],
        step => vec![step],
    }
}
