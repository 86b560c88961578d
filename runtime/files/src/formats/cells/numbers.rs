//! Reads numbers: the usual short ones eight digits at a time, and all others with care.

use std::borrow::Cow;

const ONES: u64 = 0x0101_0101_0101_0101;
const POWERS_OF_TEN: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// Up to here a double holds every whole number.
pub(super) const MAX_EXACT_DOUBLE: u64 = 1 << 53;

/// The value of the first `length` bytes of `text`, if they are one to eight digits.
#[inline(always)]
fn eight_digits(text: &[u8], length: usize) -> Option<u64> {
    if length.wrapping_sub(1) >= 8 {
        return None;
    }
    let digits = (u64::from_le_bytes(*text.first_chunk()?) ^ (ONES * 0x30)) << (64 - 8 * length);
    if (digits | digits.wrapping_add(ONES * 0x76)) & (ONES * 0x80) != 0 {
        return None;
    }
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}

/// Splits off a minus sign, and refuses a zero that a digit follows.
#[inline(always)]
fn unsigned(text: &[u8], length: usize) -> Option<(bool, &[u8], usize)> {
    let negative = *text.first()? == b'-';
    let (text, length) = (&text[usize::from(negative)..], length.checked_sub(negative.into())?);
    let [first, second] = *text.first_chunk()?;
    (!((first == b'0') & (length > 1) & (second != b'.'))).then_some((negative, text, length))
}

/// Reads the first `length` bytes of `text` if they are a plain whole number of up to 16 digits.
#[inline(always)]
pub(super) fn quick_integer(text: &[u8], length: usize) -> Option<i64> {
    let (negative, text, length) = unsigned(text, length)?;
    let value = match length {
        ..=8 => eight_digits(text, length)?,
        _ => eight_digits(text, 8)? * *POWERS_OF_TEN.get(length - 8)? + eight_digits(&text[8..], length - 8)?,
    } as i64;
    Some(if negative { -value } else { value })
}

/// Likewise for a number with up to seven digits before its point and eight after. Both sides of
/// the division are exact, so the result is rounded correctly.
#[inline(always)]
pub(super) fn quick_float(text: &[u8], length: usize, point: u8) -> Option<f64> {
    let (negative, text, length) = unsigned(text, length)?;
    let others = u64::from_le_bytes(*text.first_chunk()?) ^ (ONES * u64::from(point));
    let points = others.wrapping_sub(ONES) & !others & (ONES * 0x80);
    let whole = (points.trailing_zeros() / 8) as usize;
    let value = if whole >= length {
        eight_digits(text, length)? as i64 as f64
    } else if whole < 8 && (point == b'.' || text[0] != b'0') {
        let places = length - whole - 1;
        let fraction = eight_digits(&text[whole + 1..], places)?;
        (eight_digits(text, whole)? * POWERS_OF_TEN[places] + fraction) as i64 as f64
            / POWERS_OF_TEN[places] as i64 as f64
    } else {
        return None;
    };
    Some(if negative { -value } else { value })
}

/// Whether reading `text` as a number would lose something: `007`, or `+4712345678`.
pub(super) fn is_code(text: &str) -> bool {
    const SHORTEST_TELEPHONE_NUMBER: usize = 8;
    match text.as_bytes() {
        [b'+', rest @ ..] if rest.len() >= SHORTEST_TELEPHONE_NUMBER && rest.iter().all(u8::is_ascii_digit) => true,
        [b'+' | b'-', b'0', next, ..] | [b'0', next, ..] => next.is_ascii_digit(),
        _ => false,
    }
}

/// Respells a number with a decimal point, and without marks between its thousands.
pub(super) fn standard(text: &str, decimal_comma: bool) -> Option<Cow<'_, str>> {
    let (point, marks): (_, &[char]) =
        if decimal_comma { (',', &['.', ' ', '\u{a0}', '\u{202f}']) } else { ('.', &[',']) };
    if text.bytes().all(|byte| byte.is_ascii() && byte != b',' && !(decimal_comma && matches!(byte, b'.' | b' '))) {
        return Some(Cow::Borrowed(text));
    }
    let (sign, text) = text.strip_prefix(['-', '\u{2212}']).map_or(("", text), |rest| ("-", rest));
    let (whole, fraction) = text.split_once(point).map_or((text, None), |(whole, fraction)| (whole, Some(fraction)));
    let mut groups = whole.split(marks);
    let first = groups.next()?;
    let mut respelled = format!("{sign}{first}");
    for group in groups {
        if group.len() != 3 || !(1..=3).contains(&first.len()) || first.starts_with('0') {
            return None;
        }
        respelled.push_str(group);
    }
    if let Some(fraction) = fraction {
        respelled.extend([".", fraction]);
    }
    Some(Cow::Owned(respelled))
}

/// Takes a standard spelling. `12.0` is whole.
pub(super) fn integer(text: &str) -> Option<i64> {
    match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole.parse().ok(),
        _ => text.parse().ok(),
    }
}

/// Takes a standard spelling. With `exact`, refuses what would lose whole digits or overflow.
pub(super) fn float(text: &str, exact: bool) -> Option<f64> {
    let value: f64 = lexical_core::parse(text.as_bytes()).ok()?;
    let loses = || match value.is_infinite() {
        true => text.contains(|c: char| c.is_ascii_digit()),
        false => !text.contains(['.', 'e', 'E']),
    };
    (!(exact && value.abs() >= MAX_EXACT_DOUBLE as f64 && loses())).then_some(value)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_quick_ways_agree_with_the_careful_ones() {
        let mut random = StdRng::seed_from_u64(1);
        let mut quick = 0;
        for _ in 0..100_000 {
            let alphabet = b"00112233445566778899001122334455..--,e /:";
            let text: Vec<u8> = (0..30).map(|_| alphabet[random.random_range(0..alphabet.len())]).collect();
            let length = random.random_range(0..19);
            let value = std::str::from_utf8(&text[..length]).unwrap();
            if let Some(number) = quick_integer(&text, length) {
                assert_eq!((Ok(number), false), (value.parse(), is_code(value)), "{value}");
            }
            for point in [b'.', b','] {
                if let Some(number) = quick_float(&text, length, point) {
                    let careful = standard(value, point == b',').and_then(|text| float(&text, true));
                    assert_eq!((Some(number), false), (careful, is_code(value)), "{value}");
                    quick += 1;
                }
            }
        }
        assert!(quick > 10_000);
    }
}
