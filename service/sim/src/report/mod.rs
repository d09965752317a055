//! Tables, charts and a page that holds them, with nothing loaded from elsewhere.

mod chart;

use std::fmt::Write;

pub use self::chart::{Series, bars, lines};

/// Rows of text. The first column names a row, and the others are figures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { header: header.into_iter().map(|cell| cell.to_string()).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }
}

/// A share from 0 to 1 as `12.3%`.
pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Markup whose text is already escaped.
#[derive(Clone, Debug, PartialEq)]
pub struct Svg(String);

/// An HTML page, built from top to bottom.
#[derive(Clone, Debug)]
pub struct Page(String);

const STYLE: &str = "\
body{font:15px/1.5 system-ui,sans-serif;color:#1c2430;max-width:920px;margin:2em auto;padding:0 1em}\
h1{font-size:1.6em;overflow-wrap:anywhere}h2{font-size:1.15em;margin-top:2em}\
.table{overflow-x:auto}table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}\
th,td{padding:.3em .6em;border-bottom:1px solid #dde2e8;text-align:right}\
th:first-child,td:first-child{text-align:left}\
svg{width:100%;height:auto;font-size:13px;fill:#1c2430}";

impl Page {
    pub fn new(title: &str) -> Self {
        let title = escape(title);
        Self(format!(
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width\">\
             <title>{title}</title><style>{STYLE}</style></head>\n<body><h1>{title}</h1>\n"
        ))
    }

    pub fn heading(&mut self, text: &str) -> &mut Self {
        self.element("h2", text)
    }

    pub fn paragraph(&mut self, text: &str) -> &mut Self {
        self.element("p", text)
    }

    pub fn table(&mut self, table: &Table) -> &mut Self {
        self.0 += "<div class=\"table\"><table>";
        let rows = table.rows.iter().map(|row| ("td", row));
        for (tag, row) in std::iter::once(("th", &table.header)).chain(rows) {
            self.0 += "<tr>";
            for cell in row {
                self.element(tag, cell);
            }
            self.0 += "</tr>\n";
        }
        self.0 += "</table></div>\n";
        self
    }

    pub fn chart(&mut self, chart: &Svg) -> &mut Self {
        self.0 += &chart.0;
        self
    }

    pub fn finish(self) -> String {
        self.0 + "</body></html>\n"
    }

    fn element(&mut self, tag: &str, text: &str) -> &mut Self {
        let _ = write!(self.0, "<{tag}>{}</{tag}>", escape(text));
        self
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let odd = "<script>\"a\"&b";
        let mut table = Table::new([odd]);
        table.row([odd]);
        let series = [Series { name: odd.into(), points: vec![(0.0, 0.0), (1.0, 2.0)] }];
        let mut page = Page::new(odd);
        page.heading(odd).paragraph(odd).table(&table).chart(&lines(odd, odd, &series));
        page.chart(&bars(odd, &[(odd.into(), 3.0)], Some((odd, 2.0))));
        let html = page.finish();
        assert!(!html.contains("<script") && !html.contains("\"a\""));
        assert!(html.contains("<td>&lt;script&gt;&quot;a&quot;&amp;b</td>"));
    }
}
