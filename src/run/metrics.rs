//! Means over evaluation episodes, with their intervals.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// One measure of a policy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// Its JSON key.
    pub name: String,
    /// NaN where it is undefined, as for the stretch of a policy that never succeeds.
    pub mean: f64,
    /// Half the width of the mean's 95% interval, where the mean is of two or more samples.
    pub margin: Option<f64>,
}

impl Metric {
    pub(super) fn exact(name: &str, value: f64) -> Self {
        Self { name: name.to_owned(), mean: value, margin: None }
    }

    /// The mean of independent samples, with Student's interval.
    pub(super) fn of_samples(name: &str, samples: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<f64> = samples.into_iter().filter(|sample| !sample.is_nan()).collect();
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let margin = (samples.len() > 1).then(|| student_quantile(samples.len() - 1) * (variance / count).sqrt());
        Self { name: name.to_owned(), mean, margin }
    }
}

impl Metric {
    /// The mean of samples whose neighbours are alike. Its interval is from the means of ten runs of them.
    pub(super) fn of_overlapping(name: &str, samples: &[f64]) -> Self {
        let mean = |samples: &[f64]| samples.iter().sum::<f64>() / samples.len() as f64;
        Self { mean: mean(samples), ..Self::of_samples(name, samples.chunks(samples.len().div_ceil(10)).map(mean)) }
    }
}

impl std::fmt::Display for Metric {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&crate::report::estimate(self.mean, self.margin))
    }
}

/// The 97.5% quantile of Student's t: a table, then a series that is within 0.1% from there on.
fn student_quantile(degrees: usize) -> f64 {
    let n = degrees as f64;
    let series = 1.959_964 + 2.372_272 / n + 2.822_499 / (n * n) + 2.555_850 / (n * n * n);
    [12.706, 4.303, 3.182, 2.776].get(degrees - 1).copied().unwrap_or(series)
}

/// All measures of a policy, in the problem's order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics(pub Vec<Metric>);

impl Metrics {
    /// A metric's mean.
    pub fn mean(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|metric| metric.name == name).map(|metric| metric.mean)
    }

    /// An object with `metrics`, the means, and `intervals`, the 95% bounds of those that have them.
    pub fn to_json(&self) -> Map<String, Value> {
        let means = self.0.iter().map(|metric| (metric.name.clone(), json!(metric.mean)));
        let bounds = |metric: &Metric| {
            Some((metric.name.clone(), json!([metric.mean - metric.margin?, metric.mean + metric.margin?])))
        };
        Map::from_iter([
            ("metrics".to_owned(), Value::Object(means.collect())),
            ("intervals".to_owned(), Value::Object(self.0.iter().filter_map(bounds).collect())),
        ])
    }

    /// A line for each metric.
    pub fn to_table(&self) -> crate::report::Table {
        let rows = self.0.iter().map(|metric| vec![metric.name.clone(), metric.to_string()]);
        crate::report::Table::new(["metric", "value"], rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_printed_tables() {
        for (degrees, printed) in [(5, 2.571), (9, 2.262), (30, 2.042), (120, 1.980)] {
            assert!((student_quantile(degrees) / printed - 1.0).abs() < 0.0015, "{degrees}");
        }
        let metric = Metric::of_samples("x", [1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_eq!(metric.mean, 3.0);
        assert!((metric.margin.unwrap() - 1.963).abs() < 0.001);
    }
}
