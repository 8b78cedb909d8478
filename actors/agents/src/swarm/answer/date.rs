//! Reads dates, with the names of months in many languages, and times of day.

use std::{collections::HashMap, sync::LazyLock};

use chrono::{NaiveDate, NaiveTime, Weekday};

/// The year that stands in for a missing one. It is a leap year, so that it has every day.
const ANY_YEAR: i32 = 2000;
/// These words and endings say nothing about which date is meant.
const FILLERS: &str = "of the on st nd rd th er le de del di am den el г года року r";
const MAX_DATE_BYTES: usize = 60;

/// The number of each month by its names. A name that two languages use for different months has
/// none.
static MONTHS: LazyLock<HashMap<String, Option<u32>>> = LazyLock::new(|| {
    macro_rules! names {
        ($($locale:ident)*) => {[$(
            pure_rust_locales::$locale::LC_TIME::MON,
            pure_rust_locales::$locale::LC_TIME::ALT_MON.unwrap_or_default(),
        )*]};
    }
    let lists = names!(
        en_US de_DE fr_FR es_ES it_IT pt_BR nl_NL sv_SE da_DK nb_NO fi_FI pl_PL cs_CZ sk_SK hu_HU
        ro_RO tr_TR el_GR ru_RU uk_UA bg_BG id_ID ar_EG he_IL
    );
    let mut months = HashMap::from([("sept".to_owned(), Some(9))]);
    for list in lists.into_iter().chain([pure_rust_locales::en_US::LC_TIME::ABMON]) {
        for (month, name) in (1..).zip(list) {
            let known = months.entry(name.to_lowercase()).or_insert(Some(month));
            known.take_if(|known| *known != month);
        }
    }
    months
});

#[derive(Clone, Copy)]
enum Part<'a> {
    Digits(&'a str),
    Month(u32),
}

/// Returns each date or time that the text may mean, in one spelling. `03/04/2020` has two, and a
/// text that is no date has none.
pub(super) fn readings(text: &str) -> Vec<String> {
    if text.len() > MAX_DATE_BYTES {
        return Vec::new();
    }
    let text = text.to_lowercase();
    let mut readings = times(&text).or_else(|| dates(&text)).unwrap_or_default();
    readings.dedup();
    readings
}

/// Returns the day of the week that a date names.
pub(super) fn weekday(text: &str) -> Option<String> {
    let mut words = text.split(|c: char| !c.is_alphabetic());
    words.find_map(|word| word.parse::<Weekday>().ok()).map(|day| day.to_string())
}

fn dates(text: &str) -> Option<Vec<String>> {
    use Part::{Digits, Month};
    let is_year = |digits: &str| digits.len() == 4;
    let day = |year: Option<&str>, month: u32, day: &str| {
        let number = year.map_or(Some(ANY_YEAR), |year| year.parse().ok())?;
        let day = day.parse().ok().filter(|_| day.len() <= 2)?;
        let date = NaiveDate::from_ymd_opt(number, month, day)?.to_string();
        Some(if year.is_some() { date } else { format!("-{}", &date[4..]) })
    };
    let numeric = |year, month: &str, of: &str| day(year, month.parse().ok()?, of);
    let is_joined_by = |mark: char| text.matches(mark).count() == 2 && !text.contains(' ');
    let is_spelled_out = text.contains(['月', '월']);
    let is_numeric = ['-', '/', '.'].into_iter().any(is_joined_by);
    let readings = match parts(text)?[..] {
        [Digits(y), Month(m), Digits(d)] | [Digits(d), Month(m), Digits(y)] if is_year(y) => {
            vec![day(Some(y), m, d)]
        }
        [Month(m), Digits(d), Digits(y)] if is_year(y) => vec![day(Some(y), m, d)],
        [Month(m), Digits(y)] if is_year(y) => vec![Some(format!("{y}-{m:02}"))],
        [Month(m), Digits(d)] | [Digits(d), Month(m)] => vec![day(None, m, d)],
        [Digits(m), Digits(d)] if is_spelled_out => vec![numeric(None, m, d)],
        [Digits(y), Digits(m), Digits(d)] if is_year(y) && (is_numeric || is_spelled_out) => {
            vec![numeric(Some(y), m, d)]
        }
        [Digits(d), Digits(m), Digits(y)] if is_year(y) && is_numeric => {
            // No country writes the month first with points.
            vec![numeric(Some(y), m, d), numeric(Some(y), d, m).filter(|_| !is_joined_by('.'))]
        }
        _ => return None,
    };
    Some(readings.into_iter().flatten().collect())
}

/// Returns the numbers and months of a text, or `None` if it has anything else that matters.
fn parts(text: &str) -> Option<Vec<Part<'_>>> {
    let (mut parts, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(|c| " ,./-°年月日号년월일".contains(c));
        let Some(first) = rest.chars().next() else { return Some(parts) };
        let is_same_kind =
            |c: char| if first.is_ascii_digit() { c.is_ascii_digit() } else { c.is_alphabetic() };
        let (word, after) = rest.split_at(rest.find(|c| !is_same_kind(c)).unwrap_or(rest.len()));
        if first.is_ascii_digit() {
            parts.push(Part::Digits(word));
        } else if !FILLERS.split(' ').any(|each| each == word) && word.parse::<Weekday>().is_err() {
            parts.push(Part::Month((*MONTHS.get(word)?)?));
        }
        rest = after;
    }
}

fn times(text: &str) -> Option<Vec<String>> {
    let text = text.replace(' ', "").replace("a.m", "am").replace("p.m", "pm");
    let text = text.trim_end_matches('.');
    let (clock, half) = text.split_at(text.trim_end_matches(['a', 'p', 'm']).len());
    let (hour, minute) = clock.split_once(':').unwrap_or((clock, "00"));
    let is_clock = minute.len() == 2 && hour.len() <= 2 && !clock.contains('+');
    let in_half =
        |half: &str| NaiveTime::parse_from_str(&format!("{hour}:{minute}{half}"), "%I:%M%p").ok();
    let times = match half {
        _ if !is_clock => return None,
        "am" | "pm" => vec![in_half(half)?],
        "" if !clock.contains(':') => return None,
        "" => match in_half("am").zip(in_half("pm")).filter(|_| !hour.starts_with('0')) {
            Some((morning, evening)) => vec![morning, evening],
            None => vec![NaiveTime::parse_from_str(clock, "%H:%M").ok()?],
        },
        _ => return None,
    };
    Some(times.iter().map(|time| format!("T{time}")).collect())
}
