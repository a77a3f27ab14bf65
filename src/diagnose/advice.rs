//! Steps for the operator. The exporter never runs them.

/// It marks a statement.
const INDENT: &str = "    ";

#[derive(Clone, Debug, Default)]
pub struct Advice(Vec<String>);

pub fn say(step: impl Into<String>) -> Advice {
    Advice(vec![step.into()])
}

impl Advice {
    pub fn say(self, step: impl Into<String>) -> Advice {
        self.then(say(step))
    }

    pub fn maybe(mut self, step: Option<impl Into<String>>) -> Advice {
        self.0.extend(step.map(Into::into));
        self
    }

    pub fn run(self, statement: &str) -> Advice {
        self.say(format!("{INDENT}{statement}"))
    }

    /// Without the sentences that have been given already.
    pub fn then(mut self, mut later: Advice) -> Advice {
        later.0.retain(|step| step.starts_with(INDENT) || !self.0.contains(step));
        self.0.extend(later.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_statement(&self) -> bool {
        self.0.iter().any(|step| step.starts_with(INDENT))
    }
}

impl From<Advice> for String {
    fn from(advice: Advice) -> String {
        advice.0.join("\n")
    }
}
