//! Reads the words that follow a number.

use unicode_normalization::char::is_combining_mark as is_mark;

use super::{labels::is_unspaced, task::Task};

/// Each entry is a unit's symbol, and then its names in the singular.
const MEASURES: &str = "km kilometer kilometre kilomètre kilómetro км|m meter metre mètre metro м|\
    cm centimeter centimetre см|mm millimeter millimetre|nm nanometer|μm micrometer|mi mile|\
    ft foot feet|in inch inches|yd yard|kg kilogram kilo kilogramm кг|g gram gramme gramm|\
    mg milligram|lb pound|oz ounce|L l liter litre|mL ml milliliter millilitre|\
    s sec second|ms millisecond|min minute|h hr hour|day|week|month|year yr|° degree deg|\
    rad radian|°C celsius|°F fahrenheit|K kelvin|N newton|J joule|kJ kilojoule|W watt|kW kilowatt|\
    mW milliwatt|MW megawatt|V volt|A amp ampere|Ω ohm|Hz hertz|Pa pascal|mol mole|\
    km/h kph kmh|mph|m/s|$ dollar USD US$|€ euro EUR|£ GBP|¥ yen JPY|₹ rupee INR|¢ cent|\
    kWh|kcal|cal calorie|kPa|MPa|atm|bar|psi|mmHg|kHz|MHz|GHz|rpm|bpm|ppm|mA|eV|dB|\
    byte|bit|kB kilobyte|MB megabyte|GB gigabyte|TB terabyte";
/// Words that multiply a number, with the power of ten.
const SCALES: [(&str, i32); 6] = [
    ("hundred", 2),
    ("thousand|tausend|тысяч|тысячи|тыс|千|천", 3),
    ("万|萬|만", 4),
    ("million|millions|millionen|millón|millones|milhões|milioni|miljoen|mio|млн|百万", 6),
    ("亿|億|억", 8),
    ("billion|bn|milliard|milliards|milliarde|milliarden|miliardi|mrd|млрд", 9),
];
/// These words change the value of the number before them, so the number does not stand without
/// them.
const CHANGING_WORDS: &str = "hundred thousand lakh crore mn mln mld mil mila mille cento dozen \
    score gross half halve third quarter fourth fifth sixth seventh eighth ninth tenth hundredth \
    thousandth pi squared cubed factorial root sqrt sin cos tan log ln mod or and to not no plus \
    minus time over point is isn am pm noon bc bce ad ce below under above negative less fewer \
    more max maximum minimum least most ago before after earlier later early late increase \
    decrease up down loss profit gain north south east west left right clockwise counterclockwise \
    th st nd rd ou oder o et und y e или nicht bis moins weniger mehr meno más bin ribu juta nghìn \
    triệu tỷ tys tusen tusind duizend tisíc ezer tuhatta hundert honderd hundra cien two three four five \
    six seven eight nine ten one eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen \
    nineteen twenty thirty forty fifty sixty seventy eighty ninety first grand millier centaine \
    dizaine ciento centena decena dezena of choose هزار آلاف אלף אלפים dutzend douzaine docena ألف हज़ार लाख करोड़";
/// The names of large numbers start alike in most languages.
const CHANGING_PREFIXES: &str = "million|millón|millon|millia|milio|milij|milió|milia|milj|milh|mily|\
    billi|billó|billo|bilh|bili|bilj|trill|trili|trilh|quadrill|милли|мільй|міль|трилл|трлн|тыс|\
    тис|میلی|ملايين|מילי|ล้าน|พัน|หมื่น|แสน|مليون|مليار|εκατομ|χιλιάδ";
const CHANGING_IDEOGRAPHS: &str = "十百千万萬亿億兆割成折半倍打月以或多不分未前后後下만억천조월";
/// These words say nothing about a count.
const FILLERS: &str = "total|altogether|overall|approximately|approx|exactly|remaining|old";
/// These are counted without a plural's `s`.
const IRREGULAR_COUNTS: &str = "people children men women teeth mice geese sheep fish deer each";
const MAX_UNIT_WORDS: usize = 4;

/// Returns the power of ten by which the first word multiplies a number, and the rest of the text.
pub(super) fn scale(text: &str) -> Option<(i32, &str)> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    let word = word.trim_end_matches('.').to_lowercase();
    let (_, power) = SCALES.iter().find(|(names, _)| names.split('|').any(|name| name == word))?;
    Some((*power, rest))
}

pub(super) fn changes_value(word: &str) -> bool {
    let word = word.trim_end_matches('.').to_lowercase();
    let singular = word.strip_suffix('s').unwrap_or(&word);
    scale(&word).is_some()
        || CHANGING_WORDS.split_whitespace().any(|each| each == word || each == singular)
        || CHANGING_PREFIXES.split('|').any(|prefix| word.starts_with(prefix))
        || word.contains(|letter| CHANGING_IDEOGRAPHS.contains(letter))
}

/// Whether the words after a number surely name what is measured or counted. No list has every
/// language's word for a thousand, and `3 Musketeers` is a name, so an unknown word does not.
pub(super) fn is_counted(text: &str, task: &Task) -> bool {
    let words = || text.split([' ', '/', '^', '(', ')', '.']).filter(|word| !word.is_empty());
    let Some(first) = words().next() else { return false };
    let is_noun = |word: &str| {
        is_measure(word)
            || word.ends_with('s')
            || IRREGULAR_COUNTS.split(' ').any(|each| each == word)
    };
    // Chinese, Japanese and Korean have few numerals, and `CHANGING_IDEOGRAPHS` lists them.
    let is_counter = first.starts_with(|c: char| c > '\u{3000}');
    is_measure(first)
        || is_counter
        || task.mentions(first)
        || first.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            && words().any(is_noun)
}

pub(super) fn is_measure(word: &str) -> bool {
    symbol(word).is_some()
}

/// Returns the symbol of a unit of measure. A symbol must match in its letter case.
fn symbol(word: &str) -> Option<&'static str> {
    let lower = word.to_lowercase();
    let singular = lower.strip_suffix('s').filter(|name| name.len() > 1).unwrap_or(&lower);
    MEASURES.split('|').find_map(|entry| {
        let is_name = |name: &str| name.len() > 1 && (name == singular || name == lower);
        let matches = entry.split(' ').any(|name| name == word)
            || (word.len() > 2 && word.chars().skip(1).all(char::is_lowercase))
                && entry.split(' ').any(is_name);
        entry.split(' ').next().filter(|_| matches)
    })
}

/// Returns a unit in one spelling, or `None` if the number would mean something else without these
/// words.
pub(super) fn unit(text: &str) -> Option<String> {
    let text = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text);
    let text = text.trim_end_matches("in total").trim_end_matches("in all").replace(" per ", "/");
    // What is left of a count is still that count, whereas "3 left" may be a direction.
    let text = text.strip_suffix("s left").map_or(text.clone(), |counted| format!("{counted}s"));
    let is_filler = |word: &&str| FILLERS.split('|').any(|filler| filler == *word);
    let words: Vec<_> = text.split_whitespace().filter(|word| !is_filler(word)).collect();
    // Several capitals make a name, as in "10 Downing Street".
    let capitals = words.iter().filter(|word| word.starts_with(char::is_uppercase)).count();
    if words.len() > MAX_UNIT_WORDS || capitals > 1 {
        return None;
    }
    let spelled = |(index, word): (usize, &&str)| {
        if index > 0 && ["a", "an"].contains(word) {
            return Some("a".into());
        }
        Some(word.split('/').map(unit_word).collect::<Option<Vec<_>>>()?.join("/"))
    };
    let mut words: Vec<String> = words.iter().enumerate().map(spelled).collect::<Option<_>>()?;
    if let [power, base] = &words[..]
        && let Some(index) = ["square", "sq", "cubic"].iter().position(|name| name == power)
    {
        words = vec![format!("{base}^{}", index.max(1) + 1)];
    }
    Some(words.join(" ").replace("° °", "°").replace("° C", "°C").replace("° F", "°F"))
}

fn unit_word(word: &str) -> Option<String> {
    let word = word.trim_end_matches('.');
    if let Some((base, power)) = word.split_once('^') {
        return Some(format!("{}^{}", symbol(base)?, power.trim_matches(['{', '}'])));
    }
    if let Some(symbol) = symbol(word) {
        return Some(symbol.into());
    }
    // One or two letters may be variables, or stand for thousands or millions.
    let is_word = word.chars().nth(2).is_some() || word.starts_with(is_unspaced);
    let is_plain = word.chars().all(|c| c.is_alphabetic() || c == '-' || is_mark(c));
    if !is_word || !is_plain || changes_value(word) {
        return None;
    }
    // A short word may be a symbol, in which case matters.
    let is_symbol = word.chars().count() <= 3 || word.chars().skip(1).any(char::is_uppercase);
    Some(if is_symbol { word.into() } else { word.to_lowercase().trim_end_matches('s').into() })
}
