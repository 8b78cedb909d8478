//! Reads a number together with its currency, scale and unit.

use unicode_general_category::{GeneralCategory, get_general_category};

use super::{
    labels::is_unspaced,
    number::{Doubt, Number, ten_to},
    task::Task,
    units,
};

const HEDGES: [&str; 7] = ["≈", "~", "about ", "approximately ", "approx. ", "exactly ", "around "];
const PERCENT: [&str; 6] = ["%", "percent", "per cent", "pour cent", "prozent", "por ciento"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Quantity {
    pub number: Number,
    /// The value in one spelling, or the numeral as it was written if that may carry meaning.
    numeral: String,
    /// What follows the number and cannot be left out, such as `%` or `dozen`.
    suffix: String,
    /// What follows the number and may be left out, such as `km` or `apples`.
    pub unit: Option<String>,
}

impl Quantity {
    pub fn of(text: &str, task: &Task) -> Option<Self> {
        let unhedged = HEDGES.iter().find_map(|hedge| {
            let (start, rest) = text.split_at_checked(hedge.len())?;
            start.eq_ignore_ascii_case(hedge).then_some(rest.trim_start())
        });
        let (currency, text) = without_currency(unhedged.unwrap_or(text));
        let (mut number, rest) = Number::leading(&text)?;
        let written = text[..text.len() - rest.len()].replace(' ', "");
        let (is_attached, mut rest) = (!rest.starts_with(' '), rest.trim_start());
        while let Some((power, after)) = units::scale(rest).filter(|_| number.value < ten_to(12)) {
            (number, rest) = (number.scaled(power), after);
        }
        let is_percent = PERCENT.iter().any(|name| name.eq_ignore_ascii_case(rest));
        // An attached letter may be a variable or part of a name, as in `2s` and `4K`.
        let is_letter = rest.len() == 1 && !"$gL".contains(rest);
        let (suffix, unit) = match units::unit(rest) {
            _ if is_percent && task.asks_for_percent => ("", Some("%".into())),
            _ if is_percent => ("%", None),
            Some(unit) if unit.is_empty() => ("", None),
            Some(_) if is_attached && is_letter => (rest, None),
            Some(unit)
                if units::is_counted(rest, task) && (!is_attached || is_attachable(rest)) =>
            {
                ("", Some(unit))
            }
            _ if rest.chars().all(|c| c.is_alphabetic() || c == ' ') && !is_attached => {
                (rest, None)
            }
            _ => return None,
        };
        let unit = match (currency, unit) {
            (Some(currency), Some(unit)) if unit != currency => Some(format!("{currency} {unit}")),
            (currency, unit) => currency.or(unit),
        };
        let is_amount = is_percent || unit.is_some();
        let is_certain = match number.doubt {
            None => true,
            Some(Doubt::TrailingZero) => is_amount || task.is_about_amounts,
            Some(Doubt::DecimalComma) => is_amount || task.has_decimal_commas,
            Some(Doubt::Other) => false,
        };
        // A numeral in doubt is marked, so that it equals no value, and keeps its scale.
        let value = &number.value;
        let numeral = if is_certain { value.to_string() } else { format!("{value} as {written}") };
        Some(Self { number, numeral, suffix: suffix.into(), unit })
    }

    /// Returns the quantity in one spelling, without its unit.
    pub fn value(&self) -> String {
        [&*self.numeral, &self.suffix].concat()
    }

    /// Whether two quantities that are not the same by the rules may still mean the same.
    pub fn may_equal(&self, other: &Self) -> bool {
        let readings = |quantity: &Self| {
            let Number { value, other_value, .. } = &quantity.number;
            let is_percent = quantity.suffix == "%" || quantity.unit.as_deref() == Some("%");
            let share = is_percent.then(|| value / ten_to(2));
            [Some(value.clone()), other_value.clone(), share].into_iter().flatten()
        };
        let is_converted = self.unit.is_some() && other.unit.is_some() && self.unit != other.unit
            || self.suffix != other.suffix && self.suffix != "%" && other.suffix != "%";
        is_converted
            || readings(self).any(|mine| readings(other).any(|theirs| mine == theirs))
            || self.number.is_rounded(&other.number)
            || other.number.is_rounded(&self.number)
    }
}

/// Whether a unit may be written with no space before it. Other letters there make a formula or an
/// id, as in `2xy` and `10ab`.
fn is_attachable(unit: &str) -> bool {
    let first = unit.split([' ', '^', '/']).next().unwrap_or(unit);
    units::is_measure(first) || unit.starts_with(is_unspaced)
}

/// Splits off a currency that is written before the number, or after its sign.
fn without_currency(text: &str) -> (Option<String>, String) {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
    let is_symbol = |letter| get_general_category(letter) == GeneralCategory::CurrencySymbol;
    let code = ["US$", "USD", "EUR", "GBP"].iter().find_map(|code| unsigned.strip_prefix(code));
    let Some(rest) = code.or_else(|| unsigned.strip_prefix(is_symbol)) else {
        return (None, text.into());
    };
    let currency = &unsigned[..unsigned.len() - rest.len()];
    let currency = units::unit(currency).unwrap_or_else(|| currency.into());
    (Some(currency), [sign, rest.trim_start()].concat())
}
