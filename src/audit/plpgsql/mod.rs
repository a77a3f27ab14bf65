//! Which functions give one transaction a subtransaction id for each round or row. It does no I/O.
//!
//! A block with an EXCEPTION clause is a subtransaction. It takes an id only if it writes, and keeps the id only if it
//! ends without an error. Its handlers run outside it.

mod effect;
mod flow;
mod parse;
mod sql;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, HashMap};

pub use effect::{Doubt, Likelihood};
pub use flow::{Hazard, Repeat};
pub use parse::Body;

use effect::Effect;
use sql::Call;

/// Each pass carries what is known one call further. Recursion could go on for ever.
const PASSES: usize = 100;

pub struct Function {
    pub schema: String,
    pub name: String,
    pub body: Body,
    pub is_row_trigger: bool,
}

/// The worst hazard of each function, in the same order.
pub fn hazards(functions: &[Function]) -> Vec<Option<Hazard>> {
    let mut callees = Callees { indexes: HashMap::new(), effects: vec![Effect::NONE; functions.len()] };
    let mut callers: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, function) in functions.iter().enumerate() {
        callees.indexes.entry(&function.name).or_default().entry(&function.schema).or_default().push(index);
        function.body.called.iter().for_each(|name| callers.entry(name).or_default().push(index));
    }
    let mut hazards = vec![None; functions.len()];
    let mut stale: BTreeSet<usize> = (0..functions.len()).collect();
    for _ in 0..PASSES {
        let mut changed = BTreeSet::new();
        for index in stale {
            let (effect, hazard) = flow::judge(&functions[index], &callees);
            hazards[index] = hazard;
            if std::mem::replace(&mut callees.effects[index], effect) != effect {
                changed.insert(&*functions[index].name);
            }
        }
        stale = changed.into_iter().filter_map(|name| callers.get(name)).flatten().copied().collect();
    }
    hazards
}

struct Callees<'a> {
    /// By name, and then by schema.
    indexes: HashMap<&'a str, BTreeMap<&'a str, Vec<usize>>>,
    effects: Vec<Effect>,
}

impl Callees<'_> {
    /// Argument types and `search_path` are unknown. A name without a schema is taken for those in the caller's, as
    /// where each tenant has a schema, or else for any that has it.
    fn effect_of(&self, call: &Call, line: u32, caller: &Function) -> Effect {
        let Some(schemas) = self.indexes.get(&*call.name) else { return Effect::NONE };
        let candidates = match schemas.get(call.schema.as_deref().unwrap_or(&caller.schema)) {
            Some(indexes) => vec![indexes],
            None if call.schema.is_none() => schemas.values().collect(),
            None => Vec::new(),
        };
        let effects = candidates.into_iter().flatten().map(|&index| self.effects[index].through_call(index, line));
        effects.reduce(Effect::one_of).unwrap_or(Effect::NONE)
    }
}
