//! Reads a number exactly, in any usual notation.

use num_rational::BigRational;
use num_traits::{Signed, Zero};

/// A greater power of ten is not multiplied out.
const MAX_EXPONENT: i32 = 400;
const SMALL_WORDS: &str = "zero one two three four five six seven eight nine ten eleven twelve \
    thirteen fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS_WORDS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Number {
    pub value: BigRational,
    /// The digits after the point, if the number is written with one.
    pub decimals: Option<i32>,
    /// Why the spelling may mean something other than `value`.
    pub doubt: Option<Doubt>,
    /// The value under another country's use of the point and the comma.
    pub other_value: Option<BigRational>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doubt {
    /// `2.20` may be a version.
    TrailingZero,
    /// `3,5` may be a list.
    DecimalComma,
    /// `0110` may be an id, `120/80` a blood pressure, and `2.500` two and a half thousand.
    Other,
}

impl Number {
    fn exact(value: BigRational) -> Self {
        Self { value, decimals: None, doubt: None, other_value: None }
    }

    /// Reads the number that a text starts with, and returns the rest of the text.
    pub fn leading(text: &str) -> Option<(Self, &str)> {
        let unsigned = text.strip_prefix(['-', '+']).map_or(text, str::trim_start);
        let (mut number, rest) =
            fraction(unsigned).or_else(|| scientific(unsigned)).or_else(|| spelled(unsigned))?;
        if text.starts_with('-') {
            number.value = -number.value;
            number.other_value = number.other_value.map(|value| -value);
            number.doubt.take_if(|doubt| *doubt == Doubt::TrailingZero);
        }
        Some((number, rest))
    }

    /// Multiplies the number by a power of ten.
    pub fn scaled(self, power: i32) -> Self {
        Self {
            value: self.value * ten_to(power),
            decimals: Some(self.decimals.unwrap_or(0) - power),
            doubt: self.doubt.filter(|doubt| *doubt == Doubt::Other),
            other_value: self.other_value.map(|value| value * ten_to(power)),
        }
    }

    /// Whether this number is the other, rounded or cut to two digits or more.
    pub fn is_rounded(&self, other: &Self) -> bool {
        self.decimals.is_some_and(|decimals| {
            let step = ten_to(-decimals);
            other.decimals.is_none_or(|theirs| theirs > decimals)
                && self.value.abs() >= &step * ten_to(1)
                && (&self.value - &other.value).abs() < step
        })
    }
}

pub(super) fn ten_to(power: i32) -> BigRational {
    BigRational::from_integer(10.into()).pow(power)
}

fn integer(digits: &str) -> Option<BigRational> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Reads `1/2`, `\frac{1}{2}`, `\frac12`, `1 1/2` or `1\frac{1}{2}`.
fn fraction(text: &str) -> Option<(Number, &str)> {
    fn argument(text: &str) -> Option<(&str, &str)> {
        let text = text.trim_start();
        text.strip_prefix('{').map_or(text.split_at_checked(1), |text| text.split_once('}'))
    }
    let (first, rest) = split_digits(text);
    let latex = rest.trim_start().strip_prefix("\\frac");
    let (whole, numerator, denominator, rest) = if let Some(rest) = latex {
        let (numerator, rest) = argument(rest)?;
        let (denominator, rest) = argument(rest)?;
        (first, numerator.trim(), denominator.trim(), rest)
    } else {
        let (second, rest) = split_digits(rest.trim_start());
        let (denominator, rest) = split_digits(rest.trim_start().strip_prefix('/')?.trim_start());
        let (whole, numerator) = if second.is_empty() { ("", first) } else { (first, second) };
        (whole, numerator, denominator, rest)
    };
    let top = integer(numerator.trim_start_matches('-'))?;
    let part = &top / integer(denominator).filter(|bottom| !bottom.is_zero())?;
    let is_reduced = part.numer() == top.numer() && !part.is_integer();
    let is_padded = [numerator, denominator].iter().any(|text| text.starts_with('0'));
    let value = match (whole, numerator.starts_with('-')) {
        ("", true) => -part,
        ("", false) => part,
        (whole, false) if part < ten_to(0) => integer(whole)? + part,
        _ => return None,
    };
    let doubt = (latex.is_none() && (is_padded || !is_reduced)).then_some(Doubt::Other);
    Some((Number { doubt, ..Number::exact(value) }, rest))
}

/// Reads a decimal, with an exponent such as `e3` or `× 10^{3}` if it has one.
fn scientific(text: &str) -> Option<(Number, &str)> {
    fn exponent(text: &str) -> Option<(i32, &str)> {
        let (power, rest) = match text.strip_prefix(['{', '(']) {
            Some(inside) => inside.split_once(['}', ')'])?,
            None => {
                let (_, rest) = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text));
                text.split_at(text.len() - rest.len())
            }
        };
        let power = power.trim().parse().ok();
        power.filter(|power| (-MAX_EXPONENT..=MAX_EXPONENT).contains(power)).zip(Some(rest))
    }
    if let Some((power, rest)) = text.strip_prefix("10^").and_then(exponent) {
        return Some((Number::exact(ten_to(power)), rest));
    }
    let (number, rest) = decimal(text)?;
    let times_ten =
        || rest.trim_start().strip_prefix(['×', '·', '*', 'x'])?.trim_start().strip_prefix("10^");
    Some(match rest.strip_prefix(['e', 'E']).or_else(times_ten).and_then(exponent) {
        Some((power, rest)) => {
            // Nobody writes thousands before an exponent.
            let doubt = number.doubt.filter(|_| number.decimals.is_none());
            (Number { doubt, other_value: None, ..number }.scaled(power), rest)
        }
        None => (number, rest),
    })
}

/// Reads digits with a decimal mark and separators of thousands.
fn decimal(text: &str) -> Option<(Number, &str)> {
    let is_part = |(at, letter): &(usize, char)| match letter {
        '.' | ',' | '\'' => text[at + 1..].starts_with(|c: char| c.is_ascii_digit()),
        ' ' => split_digits(&text[at + 1..]).0.len() == 3,
        _ => letter.is_ascii_digit(),
    };
    let (numeral, rest) = text.split_at(text.char_indices().take_while(is_part).count());
    let (english, continental) = (with_point(numeral, '.'), with_point(numeral, ','));
    let other_value = continental.clone().filter(|_| english.is_some()).map(|(value, _)| value);
    let is_english = english.is_some();
    let (value, decimals) = english.or(continental)?;
    let other_value = other_value.filter(|other| *other != value);
    let whole = split_digits(numeral).0;
    let is_ungrouped = numeral.len() == whole.len() + 1 + decimals.len() && !whole.is_empty();
    // Few products reach a version 0.50, and many values are written so.
    let may_be_version = decimals.len() == 2
        && decimals.ends_with('0')
        && decimals != "00"
        && (whole != "0" || decimals < "50");
    let doubt = if whole.len() > 1 && whole.starts_with('0')
        || other_value.is_some() && decimals.ends_with('0')
    {
        Some(Doubt::Other)
    } else if !is_english && is_ungrouped && whole != "0" && !decimals.is_empty() {
        Some(Doubt::DecimalComma)
    } else if !is_english && decimals.is_empty() && may_be_address(numeral) {
        Some(Doubt::Other)
    } else {
        (is_english && is_ungrouped && may_be_version).then_some(Doubt::TrailingZero)
    };
    let decimals = (!decimals.is_empty()).then_some(decimals.len() as i32);
    Some((Number { value, decimals, doubt, other_value }, rest))
}

/// `192.168.100.200` has the shape of a number with points between its thousands.
fn may_be_address(numeral: &str) -> bool {
    numeral.split('.').count() == 4 && !numeral.ends_with("000")
}

/// Reads a numeral whose decimal mark is `point`. Returns its value and its decimals.
fn with_point(numeral: &str, point: char) -> Option<(BigRational, &str)> {
    let (whole, decimals) = numeral.split_once(point).unwrap_or((numeral, ""));
    let groups: Vec<_> = whole.split(['.', ',', ' ', '\'']).collect();
    if let [first, middle @ .., last] = &groups[..] {
        // In India the groups before the last have two digits.
        let all_have = |digits| middle.iter().all(|group| group.len() == digits);
        let is_grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && last.len() == 3
            && (all_have(3) || all_have(2) && first.len() < 3 && whole.contains(','));
        is_grouped.then_some(())?;
    }
    Some((integer(&(groups.concat() + decimals))? / ten_to(decimals.len() as i32), decimals))
}

/// Reads an English number below a hundred.
fn spelled(text: &str) -> Option<(Number, &str)> {
    fn word<'a>(list: &str, text: &'a str) -> Option<(usize, &'a str)> {
        let (word, rest) = text.split_at(text.find([' ', '-']).unwrap_or(text.len()));
        list.split(' ').position(|each| each.eq_ignore_ascii_case(word)).zip(Some(rest))
    }
    let (value, rest) = word(SMALL_WORDS, text).or_else(|| {
        let (tens, rest) = word(TENS_WORDS, text)?;
        let ones = rest.get(1..).and_then(|rest| word(SMALL_WORDS, rest));
        let (ones, rest) = ones.filter(|(ones, _)| (1..10).contains(ones)).unwrap_or((0, rest));
        Some((tens * 10 + 20 + ones, rest))
    })?;
    // A capital after the number starts a name, as in "One Direction".
    let is_name = rest.trim_start().starts_with(|c: char| c.is_uppercase() || c == '-');
    (!is_name).then(|| (Number::exact(BigRational::from_integer(value.into())), rest))
}
