//! Date handling: the period that a query names, and ages counted in whole days.

use std::ops::Range;

use chrono::{DateTime, Datelike, Days, Month, Months, NaiveDate, NaiveTime, TimeDelta, Utc};

/// These half-lives are in days. People mention an event in the days after it, and seldom long
/// before it.
const HALF_LIFE_AFTER: f64 = 7.0;
const HALF_LIFE_BEFORE: f64 = 2.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Period {
    Days(Range<NaiveDate>),
    /// A month of any year, numbered from 1.
    Month(u32),
}

impl Period {
    pub fn day(day: NaiveDate) -> Self {
        Self::Days(day..day.succ_opt().unwrap_or(day))
    }

    /// Finds the first period that the folded `words` name, and returns it with the range of those
    /// words.
    pub fn named_in(words: &[String], today: NaiveDate) -> Option<(Self, Range<usize>)> {
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        (0..words.len()).find_map(|at| {
            let (period, length) = Self::at_start_of(&words[at..], today)?;
            Some((period, at..at + length))
        })
    }

    fn at_start_of(words: &[&str], today: NaiveDate) -> Option<(Self, usize)> {
        let word = |at: usize| words.get(at).copied().unwrap_or_default();
        let year = |at| word(at).parse::<i32>().ok().filter(|year| (1900..2200).contains(year));
        let month = |at| word(at).parse::<Month>().ok().map(|month| month.number_from_month());
        let number = |at| {
            ["", "st", "nd", "rd", "th"]
                .iter()
                .find_map(|end| word(at).strip_suffix(end)?.parse::<u32>().ok())
        };
        let date = |year: Option<i32>, month: Option<u32>, day: Option<u32>| {
            NaiveDate::from_ymd_opt(year?, month?, day?)
        };
        let days = |first: NaiveDate, count| {
            Some(Self::Days(first..first.checked_add_days(Days::new(count))?))
        };
        let months = |first: NaiveDate, count| {
            Some(Self::Days(first..first.checked_add_months(Months::new(count))?))
        };
        let ago = |count| today.checked_sub_days(Days::new(count));

        let of = usize::from(word(1) == "of");
        let exact = [
            (date(year(0), number(1), number(2)), 3),
            (date(year(2 + of), month(1 + of), number(0)), 3 + of),
            (date(year(2), month(0), number(1)), 3),
        ];
        if let Some((Some(day), length)) = exact.into_iter().find(|(day, _)| day.is_some()) {
            return Some((days(day, 1)?, length));
        }
        if let Some(first) = date(year(1 + of), month(0), Some(1)) {
            return Some((months(first, 1)?, 2 + of));
        }
        // A lone month or year needs a preposition, because "may" and "2048" often mean something
        // else.
        let has_preposition = ["in", "of", "during"].contains(&word(0));
        Some(match (word(0), word(1)) {
            ("yesterday", _) => (days(ago(1)?, 1)?, 1),
            ("last", "week") if word(2) != "of" && word(2) != "before" => (days(ago(13)?, 12)?, 2),
            ("last", "month") => {
                (months(today.with_day(1)?.checked_sub_months(Months::new(1))?, 1)?, 2)
            }
            _ if has_preposition
                && year(1).is_some()
                && date(year(1), number(2), number(3)).is_none() =>
            {
                (months(date(year(1), Some(1), Some(1))?, 12)?, 2)
            }
            _ if has_preposition && year(2).or(year(3)).is_none() => (Self::Month(month(1)?), 2),
            _ => return None,
        })
    }

    /// Estimates, from 0 to 1, how likely a message written at `time` is to be about this period.
    pub fn proximity(&self, time: DateTime<Utc>) -> f64 {
        let day = time.date_naive();
        let decay = |days: i64, half_life: f64| 0.5_f64.powf(days as f64 / half_life);
        match self {
            Self::Days(days) if day < days.start => {
                decay((days.start - day).num_days(), HALF_LIFE_BEFORE) / 2.0
            }
            Self::Days(days) => decay((day - days.end).num_days().max(0), HALF_LIFE_AFTER),
            Self::Month(month) if day.month() == *month => 1.0,
            Self::Month(month) if day.month() == month % 12 + 1 => {
                decay(day.day0().into(), HALF_LIFE_AFTER)
            }
            Self::Month(_) => 0.0,
        }
    }
}

pub fn start_of_day(time: DateTime<Utc>) -> DateTime<Utc> {
    time.date_naive().and_time(NaiveTime::MIN).and_utc()
}

/// Returns when something created at `time` reaches `age`. Ages are counted in whole days, so that
/// one sleep handles all the messages of a day.
pub fn reaches_age(time: DateTime<Utc>, age: TimeDelta) -> DateTime<Utc> {
    start_of_day(time).checked_add_signed(age + TimeDelta::days(1)).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::{super::terms::words, *};

    fn period(text: &str) -> Option<String> {
        let (period, _) = Period::named_in(&words(text), "2026-03-15".parse().unwrap())?;
        Some(match period {
            Period::Days(days) => format!("{days:?}"),
            Period::Month(month) => month.to_string(),
        })
    }

    #[test]
    fn dates_are_read_as_people_write_them() {
        for day in ["on 3 May 2023", "the 3rd of May, 2023", "May 3, 2023", "as of 2023-05-03"] {
            assert_eq!(period(day).unwrap(), "2023-05-03..2023-05-04", "{day}");
        }
        assert_eq!(period("the last week of Oct 2023").unwrap(), "2023-10-01..2023-11-01");
        assert_eq!(period("in 2022").unwrap(), "2022-01-01..2023-01-01");
        assert_eq!(period("last month").unwrap(), "2026-02-01..2026-03-01");
        assert_eq!(period("camping in June").unwrap(), "6");
        assert_eq!(period("May I play 2048?"), None);
    }
}
