// CSV that a spreadsheet opens as text.

/**
 * A spreadsheet runs what starts like a formula, quoted or not, and an apostrophe stops that. Where
 * the separator is a semicolon or a tab, a cell can also start in the middle of one of ours.
 * @param {string | number} value
 */
function cell(value) {
  if (typeof value === "number") return String(value);
  const inert = value.replace(/(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${inert.replaceAll('"', '""')}"`;
}

/**
 * It starts with a byte order mark, without which Excel does not take it for UTF-8.
 * @param {(string | number)[][]} rows
 */
export function csv(rows) {
  return `\ufeff${rows.map((row) => `${row.map(cell).join(",")}\r\n`).join("")}`;
}
