//! A metric's one declaration, from which the exposition and the reference are both made.

pub struct Descriptor<Source> {
    /// In full, as a query would name it. A name that ends in `_total` is a counter's.
    pub name: &'static str,
    /// Besides `pg_cluster`, `pg_node` and the cluster's own.
    pub labels: &'static [&'static str],
    pub help: &'static str,
    pub read: fn(&Source, &mut Series<'_>),
}

type Reader<Source> = Box<dyn Fn(&Source, &mut Series<'_>)>;

/// A descriptor that has been told where in `Source` its values are.
pub struct Metric<Source> {
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
    pub read: Reader<Source>,
}

impl<Source> Metric<Source> {
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

/// The metrics under one heading of the reference.
pub struct Group<Source> {
    pub heading: &'static str,
    pub metrics: Vec<Metric<Source>>,
}

impl<Source: 'static> Group<Source> {
    pub fn new<Part>(
        heading: &'static str,
        descriptors: &'static [Descriptor<Part>],
        part: fn(&Source) -> &Part,
    ) -> Self {
        let bind = |&Descriptor { name, labels, help, read }| Metric {
            name,
            labels,
            help,
            read: Box::new(move |source, out| read(part(source), out)),
        };
        Group { heading, metrics: descriptors.iter().map(bind).collect() }
    }
}

/// Receives the series of one metric.
pub struct Series<'a>(pub &'a mut dyn FnMut(&[&str], f64));

impl Series<'_> {
    /// `labels` are the values of the descriptor's, in order. An unknown value makes no series.
    pub fn put(&mut self, labels: &[&str], value: impl Value) {
        if let Some(value) = value.number() {
            (self.0)(labels, value);
        }
    }
}

/// In base units.
pub trait Value {
    fn number(self) -> Option<f64>;
}

impl Value for f64 {
    fn number(self) -> Option<f64> {
        Some(self)
    }
}

impl Value for u64 {
    fn number(self) -> Option<f64> {
        Some(self as f64)
    }
}

impl Value for bool {
    fn number(self) -> Option<f64> {
        Some(u8::from(self).into())
    }
}

impl Value for std::time::Duration {
    fn number(self) -> Option<f64> {
        Some(self.as_micros() as f64 / 1e6)
    }
}

impl Value for jiff::Timestamp {
    fn number(self) -> Option<f64> {
        Some(self.as_millisecond() as f64 / 1e3)
    }
}

impl<T: Value> Value for Option<T> {
    fn number(self) -> Option<f64> {
        self?.number()
    }
}
