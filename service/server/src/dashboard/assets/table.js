// Tables that sort, show a long list a part at a time, and download as CSV.
//
// A column has a `title` and a `value(row)`: the string or number that is sorted and downloaded.
// `show(row)` draws something else in its place, and `format` marks a column of numbers.

import { fill, h, note } from "./dom.js";
import { byName, whole } from "./format.js";

const ROWS_AT_ONCE = 50;

/**
 * A spreadsheet runs text that starts like a formula, quoted or not, unless an apostrophe leads.
 * In some locales it starts a new cell at a semicolon.
 */
function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/(?<=^|;)(?=[\s"]*[=+\-@＝＋－＠])/g, "'").replaceAll('"', '""')}"`;
}

export function downloadButton(name, columns, rows) {
  const click = () => {
    const values = rows.map((row) => columns.map(({ value }) => value(row)));
    const lines = [columns.map(({ title }) => title), ...values];
    const text = lines.map((line) => `${line.map(csvField).join(",")}\r\n`).join("");
    // Excel takes a file for UTF-8 only if it starts with a byte order mark.
    const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
    h("a", { href, download: `berth-${name}.csv` }).click();
    URL.revokeObjectURL(href);
  };
  return h("button", { click }, "Download CSV");
}

export function table(columns, given, { csv, empty } = {}) {
  if (!given.length) return note(empty);
  const [rows, body, counter] = [[...given], h("tbody"), h("span.note")];
  const align = ({ format }) => ({ class: format && "number" });
  const cell = (row, column) => {
    const { show, format = String, value } = column;
    return h("td", align(column), show ? show(row) : value(row) == null ? "–" : format(value(row)));
  };
  const extend = () => {
    const part = rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE);
    body.append(
      ...part.map((row) =>
        h(
          "tr",
          columns.map((column) => cell(row, column)),
        ),
      ),
    );
    more.hidden = counter.hidden = body.rows.length === rows.length;
    fill(counter, `${whole(body.rows.length)} of ${whole(rows.length)}`);
  };
  const more = h("button", { click: extend }, "Show more");

  const headers = columns.map((column) => {
    const click = () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      const compare = column.format ? (a, b) => a - b : byName;
      rows.sort((a, b) => sign * compare(column.value(a), column.value(b)));
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      fill(body);
      extend();
    };
    const header = h("th", align(column), h("button", { click }, column.title));
    return header;
  });
  extend();
  return [
    h("div.scroll", h("table", h("thead", h("tr", headers)), body)),
    h("div.actions", counter, more, csv && downloadButton(csv, columns, rows)),
  ];
}
