//! Protobuf's text format and its JSON, with the fields under their names in the schema.

use std::io::{self, Write};

use steptrace_decode::stepstats::reflect::Field;

/// TensorFlow's `DataType`, by number.
#[rustfmt::skip]
const DATA_TYPES: [&str; 34] = [
    "INVALID", "FLOAT", "DOUBLE", "INT32", "UINT8", "INT16", "INT8", "STRING", "COMPLEX64", "INT64", "BOOL", "QINT8",
    "QUINT8", "QINT32", "BFLOAT16", "QINT16", "QUINT16", "UINT16", "COMPLEX128", "HALF", "RESOURCE", "VARIANT",
    "UINT32", "UINT64", "FLOAT8_E5M2", "FLOAT8_E4M3FN", "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ",
    "INT4", "UINT4", "INT2", "UINT2", "FLOAT4_E2M1FN",
];

/// The name of an enum's value. One without a name is written as its number.
fn enum_name(field: &str, number: i64) -> Option<String> {
    const REFERENCE: usize = 100;
    let number = usize::try_from(number).ok().filter(|_| field == "dtype")?;
    match number.checked_sub(REFERENCE) {
        None => Some(format!("DT_{}", DATA_TYPES.get(number)?)),
        Some(0) => None,
        Some(plain) => Some(format!("DT_{}_REF", DATA_TYPES.get(plain)?)),
    }
}

/// Writes `text` in quotes. What a terminal would obey is escaped, in a way that both formats read.
fn quoted(out: &mut dyn Write, text: &str) -> io::Result<()> {
    let needs_escape = |c: char| matches!(c, '"' | '\\') || crate::output::is_obeyed(c);
    let mut written = 0;
    out.write_all(b"\"")?;
    for (at, c) in text.char_indices().filter(|&(_, c)| needs_escape(c)) {
        out.write_all(&text.as_bytes()[written..at])?;
        match c {
            '"' | '\\' => write!(out, "\\{c}")?,
            _ => write!(out, "\\u{:04x}", u32::from(c))?,
        }
        written = at + c.len_utf8();
    }
    out.write_all(&text.as_bytes()[written..])?;
    out.write_all(b"\"")
}

pub(super) fn text(out: &mut dyn Write, fields: &[(&str, Field<'_>)]) -> io::Result<()> {
    fields.iter().try_for_each(|(name, field)| text_field(out, name, field, 0))
}

fn text_field(out: &mut dyn Write, name: &str, field: &Field<'_>, indent: usize) -> io::Result<()> {
    let group = |out: &mut dyn Write, fields: &[(&str, Field<'_>)]| {
        writeln!(out, "{:indent$}{name} {{", "")?;
        fields.iter().try_for_each(|(name, field)| text_field(out, name, field, indent + 2))?;
        writeln!(out, "{:indent$}}}", "")
    };
    match field {
        Field::Absent => Ok(()),
        Field::Bool(value) => writeln!(out, "{:indent$}{name}: {value}", ""),
        Field::Narrow(value) => {
            writeln!(out, "{:indent$}{name}: {}", "", enum_name(name, *value).unwrap_or_else(|| value.to_string()))
        }
        Field::Wide(value) => writeln!(out, "{:indent$}{name}: {value}", ""),
        Field::Text(text) => {
            write!(out, "{:indent$}{name}: ", "")?;
            quoted(out, text)?;
            writeln!(out)
        }
        Field::Message(message) => group(out, &message.fields()),
        Field::List(items) => items.iter().try_for_each(|item| text_field(out, name, item, indent)),
        Field::Messages(list) => list.messages().try_for_each(|message| group(out, &message.fields())),
        Field::Map(entries) => entries.iter().try_for_each(|(&key, value)| {
            group(out, &[("key", Field::Narrow(key.into())), ("value", Field::Text(value))])
        }),
    }
}

pub(super) fn json(out: &mut dyn Write, fields: &[(&str, Field<'_>)]) -> io::Result<()> {
    json_object(out, fields, 0)?;
    writeln!(out)
}

/// Writes `items` between `brackets`, one on a line.
fn json_items<T>(
    out: &mut dyn Write,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    indent: usize,
    write_item: impl Fn(&mut dyn Write, T) -> io::Result<()>,
) -> io::Result<()> {
    let mut is_empty = true;
    write!(out, "{open}")?;
    for item in items {
        write!(out, "{}\n{:indent$}  ", if std::mem::take(&mut is_empty) { "" } else { "," }, "")?;
        write_item(out, item)?;
    }
    if is_empty { write!(out, "{close}") } else { write!(out, "\n{:indent$}{close}", "") }
}

fn json_object(out: &mut dyn Write, fields: &[(&str, Field<'_>)], indent: usize) -> io::Result<()> {
    json_items(out, ['{', '}'], fields, indent, |out, (name, field)| {
        write!(out, "\"{name}\": ")?;
        json_value(out, name, field, indent + 2)
    })
}

fn json_value(out: &mut dyn Write, name: &str, field: &Field<'_>, indent: usize) -> io::Result<()> {
    match field {
        Field::Absent => write!(out, "null"),
        Field::Bool(value) => write!(out, "{value}"),
        Field::Narrow(value) => match enum_name(name, *value) {
            Some(name) => write!(out, "\"{name}\""),
            None => write!(out, "{value}"),
        },
        Field::Wide(value) => write!(out, "\"{value}\""),
        Field::Text(text) => quoted(out, text),
        Field::Message(message) => json_object(out, &message.fields(), indent),
        Field::Messages(list) => json_items(out, ['[', ']'], list.messages(), indent, |out, message| {
            json_object(out, &message.fields(), indent + 2)
        }),
        Field::List(items) => {
            json_items(out, ['[', ']'], items, indent, |out, item| json_value(out, name, item, indent + 2))
        }
        Field::Map(entries) => json_items(out, ['{', '}'], *entries, indent, |out, (key, value)| {
            write!(out, "\"{key}\": ")?;
            quoted(out, value)
        }),
    }
}
