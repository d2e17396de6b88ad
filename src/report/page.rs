//! Self-contained HTML pages. All text goes through `maud`, which escapes it.

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Chart, Table};

const STYLE: &str = "
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1400px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #ddd }
img { max-width: 100% } figure { margin: 0 } figcaption, p { color: #555 }
pre { background: #f5f5f5; padding: 1rem } pre, .wide { overflow-x: auto }";

/// An image file with the words that explain it. The default is no picture.
#[derive(Default)]
pub(crate) struct Picture {
    pub title: String,
    pub caption: String,
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
    /// Files with the data behind it, and their names.
    pub sources: Vec<(&'static str, Vec<u8>)>,
}

impl Picture {
    pub fn svg(title: &str, caption: &str, svg: String) -> Self {
        Self {
            title: title.to_owned(),
            caption: caption.to_owned(),
            media_type: "image/svg+xml",
            bytes: svg.into_bytes(),
            sources: Vec::new(),
        }
    }
}

pub(crate) struct Page {
    title: String,
    sections: Vec<Markup>,
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), sections: Vec::new() }
    }

    fn with(mut self, section: Markup) -> Self {
        self.sections.push(section);
        self
    }

    pub fn table(self, title: &str, table: &Table) -> Self {
        self.with(html! {
            h2 { (title) }
            div.wide { table {
                tr { @for name in &table.header { th { (name) } } }
                @for row in &table.rows { tr { @for cell in row { td { (cell) } } } }
            } }
        })
    }

    pub fn text(self, text: &str) -> Self {
        self.with(html! { p { (text) } })
    }

    pub fn charts(self, title: &str, charts: &[Chart]) -> Self {
        if charts.is_empty() { self } else { self.picture(&Picture::svg(title, "", Chart::svg(charts, 2, 500))) }
    }

    pub fn picture(self, picture: &Picture) -> Self {
        if picture.bytes.is_empty() {
            return self;
        }
        let source = format!("data:{};base64,{}", picture.media_type, BASE64_STANDARD.encode(&picture.bytes));
        self.with(html! {
            h2 { (picture.title) }
            figure { img src=(source) alt=(picture.title); figcaption { (picture.caption) } }
        })
    }

    pub fn config(self, config: &str) -> Self {
        self.with(html! { h2 { "Config" } pre { (config) } })
    }

    pub fn into_html(self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    style { (PreEscaped(STYLE)) }
                }
                body { h1 { (self.title) } @for section in &self.sections { (section) } }
            }
        };
        page.into_string()
    }
}
