//! The types that a setting can have, read from text and written to TOML.

use std::path::PathBuf;
use std::time::Duration;

use toml::Value;

use crate::env::maze::Point;

pub(super) trait Setting: Sized {
    fn parse(text: &str) -> Result<Self, String>;
    fn to_value(&self) -> Value;
}

impl Setting for u64 {
    /// Takes `32000`, `32_000` and `3.2e4`. TOML's integers stop at 2⁶³.
    fn parse(text: &str) -> Result<Self, String> {
        let digits = text.replace('_', "");
        let is_whole = |number: &f64| number.fract() == 0.0 && (0.0..=2f64.powi(53)).contains(number);
        let exact = digits.parse::<i64>().ok().and_then(|number| Self::try_from(number).ok());
        exact
            .or_else(|| digits.parse().ok().filter(is_whole).map(|number| number as Self))
            .ok_or_else(|| "expected a whole number from 0 to 2^63 - 1".into())
    }

    fn to_value(&self) -> Value {
        Value::Integer(*self as i64)
    }
}

impl Setting for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
            .ok()
            .filter(|number: &Self| number.is_finite())
            .ok_or_else(|| "expected a number, such as 0.5".into())
    }

    fn to_value(&self) -> Value {
        Value::Float(*self)
    }
}

impl Setting for f32 {
    fn parse(text: &str) -> Result<Self, String> {
        <f64 as Setting>::parse(text).map(|number| number as Self)
    }

    /// With the digits of an `f32`: 0.1, not 0.10000000149.
    fn to_value(&self) -> Value {
        Value::Float(self.to_string().parse().unwrap_or(f64::INFINITY))
    }
}

impl Setting for bool {
    fn parse(text: &str) -> Result<Self, String> {
        text.to_lowercase().parse().map_err(|_| "expected true or false".into())
    }

    fn to_value(&self) -> Value {
        Value::Boolean(*self)
    }
}

impl<T: Setting> Setting for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(|item| T::parse(item.trim())).collect()
    }

    fn to_value(&self) -> Value {
        Value::Array(self.iter().map(T::to_value).collect())
    }
}

/// Reads `90s`, `2m 30s`, `1.5h`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    crate::input::time::duration(text).ok_or_else(|| "expected a time, such as 90s, 5m or 2h".into())
}

impl Setting for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        parse_duration(text)
    }

    fn to_value(&self) -> Value {
        humantime::format_duration(*self).to_string().into()
    }
}

impl Setting for PathBuf {
    /// Absolute, so that a stored config works from any folder.
    fn parse(text: &str) -> Result<Self, String> {
        std::path::absolute(text).map_err(|cause| cause.to_string())
    }

    fn to_value(&self) -> Value {
        self.display().to_string().into()
    }
}

impl Setting for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn to_value(&self) -> Value {
        self.clone().into()
    }
}

/// A name to find on the `PATH`, or a path.
pub(super) struct Program(pub PathBuf);

impl Setting for Program {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains('/') { PathBuf::parse(text) } else { Ok(text.into()) }.map(Self)
    }

    fn to_value(&self) -> Value {
        self.0.to_value()
    }
}

impl Setting for Point {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(String::from)
    }

    fn to_value(&self) -> Value {
        self.to_string().into()
    }
}

/// Makes settings of enums that derive strum's `EnumString`, `Display` and `VariantNames`.
macro_rules! choices {
    ($($choice:ty),*) => {$(
        impl $crate::run::setting::Setting for $choice {
            fn parse(text: &str) -> std::result::Result<Self, String> {
                text.parse().map_err(|_| format!("expected one of {}", <Self as strum::VariantNames>::VARIANTS.join(", ")))
            }

            fn to_value(&self) -> toml::Value {
                self.to_string().into()
            }
        }
    )*};
}
pub(super) use choices;
