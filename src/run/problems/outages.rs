//! How often resources leave and for how long, for jobs and for the market.

use std::time::Duration;

use crate::Result;
use crate::run::Config;
use crate::run::config::as_typed;
use crate::run::keys::Key;
use crate::run::setting::Setting;

pub(super) const DOWNTIME: Key =
    Key::new("downtime", "TIME", "Mean time until it returns; 0 for no outages [default: 30m]");
pub(super) const LONGEST: Duration = Duration::from_secs(100 * 36_525 * 864);
const LEAST_UPTIME: Duration = Duration::from_secs(60);

pub(super) const fn uptime(help: &'static str) -> Key {
    Key::new("uptime", "TIME", help)
}

/// Means, in seconds.
#[derive(Clone, Copy)]
pub(super) struct Outages {
    pub uptime: f64,
    pub downtime: f64,
}

impl Outages {
    pub fn read(config: &mut Config, uptime: &Key, default: f64) -> Result<Self> {
        Ok(Self {
            uptime: config.within_or(uptime, LEAST_UPTIME..=LONGEST, Duration::from_secs_f64(default))?.as_secs_f64(),
            downtime: config.within_or(&DOWNTIME, Duration::ZERO..=LONGEST, Duration::from_secs(1800))?.as_secs_f64(),
        })
    }

    /// With the times that one resource's table gives.
    pub fn overridden(
        self,
        uptime: Option<&toml::Value>,
        downtime: Option<&toml::Value>,
    ) -> std::result::Result<Self, String> {
        let seconds = |time: Option<&toml::Value>, default: f64| {
            time.map_or(Ok(default), |time| {
                Duration::parse(&as_typed(time)).map(|time| time.min(LONGEST).as_secs_f64())
            })
        };
        let outages = Self { uptime: seconds(uptime, self.uptime)?, downtime: seconds(downtime, self.downtime)? };
        if outages.uptime < LEAST_UPTIME.as_secs_f64() {
            Err("uptime must be at least 1m".to_owned())
        } else {
            Ok(outages)
        }
    }
}
