// The report's optional sections: slices (`--by`) and located passages (`--spans`).

// A dot at the estimate and a line over its interval. All three are fractions of the axis.
const renderIntervalBar = (bounds) => bounds && html("div", { class: "interval", "--value": bounds[0], "--low": bounds[1], "--high": bounds[2] });

// The cells arrive formatted, as the terminal prints them.
function renderSlices({ headers, rows, intervals }) {
  const max = Math.max(...intervals.map((bounds) => bounds?.[2] ?? 0)) || 1;
  const min = Math.min(...intervals.map((bounds) => bounds?.[1] ?? max));
  const bars = intervals.map((bounds) => renderIntervalBar(bounds?.map((bound) => (bound - min) / (max - min || 1))));
  const insertBar = (cells, bar) => cells.toSpliced(4, 0, bar);
  return renderSection(
    "Slices",
    renderNote("A slice with few documents has a wide interval. Slices whose intervals overlap may not differ."),
    renderTable(insertBar(headers, ""), rows.map((row, index) => insertBar(row, bars[index])), "slices"),
  );
}

function renderFragment({ text, is_marked, is_located, omitted_chars }) {
  if (omitted_chars) return renderGap(omitted_chars);
  return is_marked || is_located ? html("mark", { class: `span ${is_marked ? "marked" : ""} ${is_located ? "located" : ""}` }, text) : text;
}

function renderSpanExamples({ queries, examples }) {
  const renderExample = ({ name, is_hit, fragments }) =>
    html(
      "article",
      {},
      renderDocumentHeading(name),
      html("p", { class: "verdict" }, is_hit ? "Hit: the located passage matches a marked span." : "Miss: the located passage matches no marked span."),
      html("div", { class: "text excerpts", dir: "auto" }, fragments.map(renderFragment)),
    );
  const legend = [html("mark", { class: "span marked" }, "Marked in the data"), " and ", html("mark", { class: "span located" }, "located by the model")];
  return [renderNote(legend, `. ${examples.length} of ${formatCount(queries, "document")}, misses first.`), examples.map(renderExample)];
}

function renderSpanEvidence({ queries, hit_rate, mean_average_precision, per_label }) {
  const renderRow = (row) => [
    renderDialogButton(`Passages for ${row.label}`, () => renderSpanExamples(row), row.label, { class: "link" }),
    formatPercent(row.hit_rate),
    formatPercent(row.mean_average_precision),
    formatInteger(row.queries),
  ];
  return renderSection(
    "Located passages",
    html(
      "dl",
      {},
      renderTile("Hit rate", formatPercent(hit_rate), `of the top passage, for ${formatInteger(queries)} pairs of a document and a marked label`),
      renderTile("Mean average precision", formatPercent(mean_average_precision), "of the ranking of all of a document's passages"),
    ),
    renderNote("Choose a label to see its marked and located passages together. The lowest hit rate comes first."),
    renderTable(["Label", "Hit rate", "Mean average precision", "Documents"], per_label.toSorted((a, b) => a.hit_rate - b.hit_rate).map(renderRow), "evidence"),
  );
}
