//! One column of numbers from a CSV file.

use std::error::Error;

use csv::{ReaderBuilder, StringRecord, Trim};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

#[derive(Debug)]
pub struct Column {
    pub values: Vec<f64>,
    /// The first field of each row, if that is another column and looks like a time.
    pub times: Option<Vec<String>>,
}

/// The values under the heading `name`, top to bottom. Rows above the heading and empty rows are
/// passed over; any other row that holds no plain number is an error.
pub fn read(text: &str, name: &str, decimal: Option<Decimal>) -> Result<Column> {
    let is_name = |field: &str| field.to_lowercase() == name.trim().to_lowercase();
    for delimiter in *b",;\t|" {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
        let mut rows: Vec<StringRecord> =
            reader.from_reader(text.as_bytes()).into_records().collect::<csv::Result<_>>()?;
        rows.retain(|row| width(row) > 0);
        let Some(top) = rows.iter().position(|row| row.iter().any(is_name)) else { continue };
        let (header, rows) = (&rows[top], &rows[top + 1..]);
        let columns: Vec<usize> = (0..header.len()).filter(|&at| is_name(&header[at])).collect();
        let [column] = columns[..] else {
            return Err(format!("{} columns are named {name:?}", columns.len()).into());
        };
        if column > 0 && is_newest_first(rows) {
            return Err("the rows run from the newest to the oldest; sort them by time".into());
        }
        // Files with semicolons mostly come from places where 1.234 is above a thousand.
        let decimal = decimal.or((delimiter != b';').then_some(Decimal::Point));
        let value = |row: &StringRecord| {
            let value = check_row(row, header, (column > 0).then(|| &rows[0]))
                .and_then(|()| number(row.get(column).unwrap_or_default(), decimal));
            value.map_err(|reason| format!("line {}: {reason}", line(text, row)).into())
        };
        let times = (column > 0 && rows.iter().all(is_dated))
            .then(|| rows.iter().map(|row| row[0].into()).collect());
        return Ok(Column { values: rows.iter().map(value).collect::<Result<_>>()?, times });
    }
    let first: String = text.lines().next().unwrap_or_default().chars().take(200).collect();
    Err(format!("no column is named {name:?}; the first line is {first:?}").into())
}

/// The fields up to the last that is not empty.
fn width(row: &StringRecord) -> usize {
    (0..row.len()).rfind(|&at| !row[at].is_empty()).map_or(0, |last| last + 1)
}

/// The reader's own count stops short of the line breaks that it passes over before a row.
fn line(text: &str, row: &StringRecord) -> u64 {
    row.position().map_or(0, |at| {
        let breaks =
            text.bytes().skip(at.byte() as usize).take_while(|byte| b"\r\n".contains(byte));
        at.line() + breaks.filter(|&byte| byte == b'\n').count() as u64
    })
}

/// Whether the rows start with years, or with dates that start with the year, and these fall.
fn is_newest_first(rows: &[StringRecord]) -> bool {
    let has_year = |row: &StringRecord| row[0].bytes().take_while(u8::is_ascii_digit).count() == 4;
    rows.len() > 1 && rows.iter().all(has_year) && rows.is_sorted_by(|a, b| a[0] > b[0])
}

fn is_dated(row: &StringRecord) -> bool {
    row[0].contains(|sign: char| sign.is_ascii_digit())
}

/// `first` is the first row, unless the values are in the column where times would be.
fn check_row(
    row: &StringRecord,
    header: &StringRecord,
    first: Option<&StringRecord>,
) -> Result<()> {
    if width(row) > header.len() {
        return Err(format!("{} fields stand under {} headings", width(row), header.len()).into());
    }
    if first.is_some_and(is_dated) && !is_dated(row) {
        let start = &row[0];
        return Err(format!("{start:?} stands in place of a time; remove totals and notes").into());
    }
    Ok(())
}

fn number(field: &str, decimal: Option<Decimal>) -> Result<f64> {
    if field.is_empty() {
        return Err("the value is missing; fill it in or remove the row".into());
    }
    let may_be_grouped = field.rsplit_once('.').is_some_and(|(_, digits)| digits.len() == 3);
    if decimal.is_none() && may_be_grouped {
        return Err(format!("{field:?} may be a fraction or thousands; pass --decimal").into());
    }
    let (plain, advice) = match decimal {
        Some(Decimal::Comma) => ((!field.contains('.')).then(|| field.replace(',', ".")), ""),
        _ => (Some(field.into()), "; for a decimal comma, pass --decimal comma"),
    };
    let advice = if field.contains(',') { advice } else { "" };
    let value = plain.and_then(|plain| plain.parse::<f64>().ok()).filter(|value| value.is_finite());
    value.ok_or_else(|| {
        format!("{field:?} is not a number without units or thousands separators{advice}").into()
    })
}
