//! Column types and names as queries see them, whatever form the files hold them in.

use std::collections::HashSet;

use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields};

/// The type that a column stored as `stored` has in queries.
pub fn logical_type(stored: &DataType) -> DataType {
    use DataType::*;
    match stored {
        Utf8 | LargeUtf8 => Utf8View,
        LargeBinary | BinaryView => Binary,
        Dictionary(_, values) => logical_type(values),
        RunEndEncoded(_, values) => logical_type(values.data_type()),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Decimal256(precision, scale) if *precision <= DECIMAL128_MAX_PRECISION => Decimal128(*precision, *scale),
        Float16 => Float32,
        Date64 => Date32,
        other => other.clone(),
    }
}

/// A type for a column that is `a` in one file and `b` in another.
pub(crate) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    widen_first(a, b).or_else(|| widen_first(b, a))
}

fn widen_first(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, _) => b.clone(),
        (Float32 | Float64, _) if b.is_numeric() => Float64,
        (UInt64, _) if b.is_signed_integer() => Decimal128(20, 0),
        (UInt64, _) if b.is_unsigned_integer() => UInt64,
        _ if a.is_integer() && b.is_integer() && *b != UInt64 => Int64,
        (Decimal128(precision, scale), _) if b.is_integer() => {
            return widen_first(&Decimal128(*precision, *scale), &Decimal128(20, 0));
        }
        (Decimal128(p1, s1), Decimal128(p2, s2)) => {
            let scale = *s1.max(s2);
            let whole = (i16::from(*p1) - i16::from(*s1)).max(i16::from(*p2) - i16::from(*s2));
            Decimal128((whole + i16::from(scale)).clamp(1, DECIMAL128_MAX_PRECISION.into()) as u8, scale)
        }
        (Date32, Timestamp(..)) => b.clone(),
        (Timestamp(u1, z1), Timestamp(u2, z2)) if z1.is_some() == z2.is_some() => Timestamp(*u1.max(u2), z1.clone()),
        (List(x), List(y) | LargeList(y)) => {
            DataType::new_list(widen(&logical_type(x.data_type()), &logical_type(y.data_type()))?, true)
        }
        (Struct(x), Struct(y)) => {
            let mut members: Vec<Field> = x.iter().map(|member| member.as_ref().clone()).collect();
            for member in y {
                match members.iter_mut().find(|known| known.name() == member.name()) {
                    Some(known) => known.set_data_type(widen(known.data_type(), member.data_type())?),
                    None => members.push(member.as_ref().clone()),
                }
            }
            Struct(members.into_iter().map(|member| member.with_nullable(true)).collect())
        }
        _ => return None,
    })
}

/// Where the column called `name` is: by its exact name, or else in any letter case.
pub(crate) fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    names.clone().position(|other| other == name).or_else(|| {
        let lower = || name.chars().flat_map(char::to_lowercase);
        names.into_iter().position(|other| other.chars().flat_map(char::to_lowercase).eq(lower()))
    })
}

pub(crate) fn field_position(fields: &Fields, name: &str) -> Option<usize> {
    position(fields.iter().map(|field| field.name().as_str()), name)
}

/// Gives each column a name of its own: a blank third one is `column2`, a second `a` is `a_1`.
pub(crate) fn distinct_names(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut taken = HashSet::new();
    let name_one = |(index, name): (usize, String)| {
        let stem = if name.is_empty() { format!("column{index}") } else { name };
        let (mut name, mut copy) = (stem.clone(), 0);
        while !taken.insert(name.to_lowercase()) {
            copy += 1;
            name = format!("{stem}_{copy}");
        }
        name
    };
    names.into_iter().enumerate().map(name_one).collect()
}

/// A file's columns as queries see them, in the same order.
pub(crate) fn logical_fields(stored: &Fields) -> Fields {
    let names = distinct_names(stored.iter().map(|field| field.name().clone()));
    names.into_iter().zip(stored).map(|(name, field)| Field::new(name, logical_type(field.data_type()), true)).collect()
}
