//! A page for a browser, in one file that loads nothing. The templates escape all text.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::page;

/// Writes the page to standard output.
pub fn print(title: &str, body: &Markup) -> Result<()> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("html.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page::emit((document.into_string() + "\n").as_bytes())
}

/// A table with a row of titles.
pub fn table<const N: usize>(titles: [&str; N], rows: &[[String; N]]) -> Markup {
    html! {
        table {
            tr { @for title in titles { th { (title) } } }
            @for row in rows { tr { @for cell in row { td { (cell) } } } }
        }
    }
}
