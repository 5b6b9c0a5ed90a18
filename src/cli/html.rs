//! A page for a browser, in one file that loads nothing. The templates escape all text.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ring::digest::{SHA256, digest};

use super::page;

/// Writes the page to standard output. The browser runs no script but the one given.
pub fn print(title: &str, body: &Markup, script: Option<&'static str>) -> Result<()> {
    let allow = |script: &str| {
        format!("; script-src 'sha256-{}'", BASE64_STANDARD.encode(digest(&SHA256, script.as_bytes())))
    };
    let policy =
        format!("default-src 'none'; style-src 'unsafe-inline'{}", script.map(allow).unwrap_or_default());
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(policy);
                title { (title) }
                style { (PreEscaped(include_str!("html.css"))) }
            }
            body { h1 { (title) } (body) @if let Some(script) = script { script { (PreEscaped(script)) } } }
        }
    };
    // The page may be written to a terminal.
    let lines: Vec<_> = document.into_string().lines().map(page::without_controls).collect();
    page::emit((lines.join("\n") + "\n").as_bytes())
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
