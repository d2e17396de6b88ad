//! Moments and lengths of time, as logs and spreadsheets write them.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

/// A finite number.
pub(crate) fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Seconds from a number of them, or from Slurm's `MM:SS` or `[D-]HH:MM:SS`.
pub(crate) fn seconds(text: &str) -> Option<f64> {
    number(text).or_else(|| {
        let (days, clock) = text.split_once('-').unwrap_or(("0", text));
        let parts =
            clock.split(':').map(|part| number(part).filter(|part| *part >= 0.0)).collect::<Option<Vec<f64>>>()?;
        let is_whole = parts.len() == 3 || (parts.len() == 2 && clock == text);
        is_whole.then_some(86_400.0 * number(days)? + parts.iter().fold(0.0, |sum, part| 60.0 * sum + part))
    })
}

/// Reads `90s`, `2m 30s`, `1.5h`, `1:30:00`, or a bare number of seconds.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    // `1:30` may be hours or minutes, and `5M` minutes or months.
    if text.matches(':').count() == 1 || text.contains('M') {
        return None;
    }
    seconds(text)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(|| humantime::parse_duration(text).ok())
}

/// Seconds since 1970, read with the day first and with the month first. A date such as 01/02/2024
/// gives two readings, and only the rest of its column can tell which is meant.
pub(crate) fn moment(text: &str) -> Option<[Option<f64>; 2]> {
    let since_1970 = |moment: DateTime| Some(Offset::UTC.to_timestamp(moment).ok()?.as_duration().as_secs_f64());
    let stamped = || Some(text.parse::<jiff::Timestamp>().ok()?.as_duration().as_secs_f64());
    if let Some(seconds) = number(text).or_else(stamped).or_else(|| since_1970(text.parse().ok()?)) {
        return Some([Some(seconds); 2]);
    }
    let (date, time) = match text.find(':') {
        Some(colon) => text[..colon].rsplit_once([' ', 'T']).map(|(date, _)| (date, &text[date.len() + 1..]))?,
        None => (text, "0:00"),
    };
    let time =
        ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"].iter().find_map(|form| Time::strptime(form, time).ok())?;
    let date = date.replace(',', "").trim().replace(['/', '.', '-', ' '], "/");
    let read = |either: [&str; 2]| {
        let plain = ["%Y/%m/%d", "%d/%b/%y", "%d/%b/%Y", "%b/%d/%Y", "%d/%B/%Y", "%B/%d/%Y"];
        let mut dates = plain.iter().chain(&either).filter_map(|form| Date::strptime(form, &date).ok());
        since_1970(dates.find(|date| date.year() >= 1900)?.to_datetime(time))
    };
    let readings = [read(["%d/%m/%y", "%d/%m/%Y"]), read(["%m/%d/%y", "%m/%d/%Y"])];
    // With dots, the day always comes first.
    let readings = if text.split(' ').next()?.contains('.') { [readings[0]; 2] } else { readings };
    readings.iter().any(Option::is_some).then_some(readings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_of_time() {
        for (text, expected) in [("90.5", 90.5), ("02:03", 123.0), ("1:02:03", 3723.0), ("10-13:27:06", 912_426.0)] {
            assert_eq!(seconds(text), Some(expected), "{text}");
        }
        let durations =
            ["1h 30m", "1:30:00", "5400", "1:30", "90M", "-1"].map(|text| duration(text).map(|time| time.as_secs()));
        assert_eq!(durations, [Some(5400), Some(5400), Some(5400), None, None, None]);
        assert_eq!([seconds("1:2:3:4"), seconds("soon"), seconds("inf")], [None; 3]);
    }

    #[test]
    fn spellings_of_one_moment() {
        let spellings = [
            "1706796000",
            "2024-02-01T14:00:00",
            "2024-02-01 14:00",
            "2024-02-01T15:00:00+01:00",
            "2024/2/1 2:00 PM",
            "01.02.2024 14:00:00",
            "1 Feb 2024 14:00",
            "February 1, 2024 14:00",
        ];
        for text in spellings {
            assert_eq!(moment(text), Some([Some(1_706_796_000.0); 2]), "{text}");
        }
        assert_eq!(moment("01/02/2024 14:00"), Some([Some(1_706_796_000.0), Some(1_704_204_000.0)]));
        assert_eq!(moment("1/13/24"), Some([None, Some(1_705_104_000.0)]));
        assert_eq!(moment("yesterday"), None);
    }
}
