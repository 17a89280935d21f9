// Tables and charts.

const PLOT_AREA = { left: 52, right: 300, top: 10, bottom: 170 };
const MIN_RELIABLE_SUPPORT = 10; // documents
const QUARTILE_TICKS = [0, 0.25, 0.5, 0.75, 1].map((x) => [x, formatPercent(x, 0)]);

// The first column and the header row stay visible while the table scrolls.
function renderTable(headers, rows, className = "") {
  const renderCell = (value, index) => (index ? html("td", {}, value) : html("th", { scope: "row" }, html("bdi", {}, value)));
  const head = html("thead", {}, html("tr", {}, headers.map((header) => html("th", { scope: "col" }, header))));
  const body = html("tbody", {}, rows.map((row) => html("tr", {}, row.map(renderCell))));
  return html("div", { class: `scroll ${className}`, tabindex: 0 }, html("table", {}, head, body));
}

// `points` are [x, y] or [x, y, documentCount], with x and y in [0, 1]. Ticks are [position, text].
function renderPlot({ points, xTicks, yTicks, xLabel, hasDiagonal, isScatter, yMin = 0 }, title) {
  const linePoints = isScatter ? [] : points.filter(([, , count = Infinity]) => count >= MIN_RELIABLE_SUPPORT);
  const toX = (x) => PLOT_AREA.left + x * (PLOT_AREA.right - PLOT_AREA.left);
  const toY = (y) => PLOT_AREA.bottom - ((y - yMin) / (1 - yMin)) * (PLOT_AREA.bottom - PLOT_AREA.top);
  return svg(
    "svg",
    { class: isScatter ? "chart scatter" : "chart", viewBox: "0 0 324 212", role: "img", "aria-label": title },
    yTicks.map(([y, text]) => [
      svg("line", { class: "grid", x1: toX(0), x2: toX(1), y1: toY(y), y2: toY(y) }),
      svg("text", { x: PLOT_AREA.left - 8, y: toY(y) + 4, "text-anchor": "end" }, text),
    ]),
    xTicks.map(([x, text]) => svg("text", { x: toX(x), y: 188, "text-anchor": "middle" }, text)),
    svg("text", { x: toX(0.5), y: 207, "text-anchor": "middle" }, xLabel),
    hasDiagonal && svg("line", { class: "diagonal", x1: toX(0), y1: toY(0), x2: toX(1), y2: toY(1) }),
    svg("polyline", { points: linePoints.map(([x, y]) => `${toX(x)},${toY(y)}`).join(" ") }),
    points.map(([x, y, count]) => svg("circle", { cx: toX(x), cy: toY(y), r: isScatter ? 1.5 : 3, class: count < MIN_RELIABLE_SUPPORT ? "low-support" : "" })),
  );
}

// A chart whose y axis is accuracy, with its values in a collapsed table.
function renderAccuracyFigure(title, caption, plot, headers, rows) {
  const minAccuracy = Math.min(...plot.points.map(([, y]) => y));
  const yMin = plot.hasDiagonal ? 0 : Math.min(Math.floor(5 * minAccuracy) / 5, 0.8);
  const yTicks = QUARTILE_TICKS.map(([fraction]) => yMin + fraction * (1 - yMin)).map((y) => [y, formatPercent(y, 0)]);
  const details = html("details", {}, html("summary", {}, "Values"), renderTable(headers, rows));
  return html("figure", {}, html("h2", {}, title), renderNote(caption), renderPlot({ ...plot, yTicks, yMin }, title), details);
}

// The multiples in [min, max] of a step of 1, 2 or 5 times a power of ten: from two to six values.
function getRoundTickValues(min, max) {
  const magnitude = 10 ** Math.floor(Math.log10((max - min) / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((candidate) => (max - min) / candidate <= 5);
  const firstIndex = Math.ceil(min / step);
  return Array.from({ length: Math.floor(max / step) - firstIndex + 1 }, (_, index) => (firstIndex + index) * step);
}

function renderScoreChart(scorePairs) {
  const min = Math.min(...scorePairs.flat());
  const range = Math.max(...scorePairs.flat()) - min || 1;
  const normalize = (score) => (score - min) / range;
  const formatTick = (value) => (Math.abs(value) < 1e5 ? formatNumber(value, 10) : value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 10 }));
  const ticks = getRoundTickValues(min, min + range).map((value) => [normalize(value), formatTick(value)]);
  const plot = { points: scorePairs.map((pair) => pair.map(normalize)), xTicks: ticks, yTicks: ticks, xLabel: "true score", hasDiagonal: true, isScatter: true };
  const caption = `Each dot is one of ${formatCount(scorePairs.length, "document")}. On the dashed line, the prediction equals the true score.`;
  return html("figure", {}, html("h2", {}, "Predicted scores"), renderNote(caption), renderPlot(plot, "Predicted against true scores"));
}

function renderLengthChart(bins) {
  const getX = (index) => (index + 0.5) / bins.length;
  const abbreviate = (wordCount) => (wordCount < 1000 ? `${wordCount}` : `${wordCount / 1000}k`);
  const [metricTitle, metric] = model.is_multilabel ? ["Micro F1", "micro_f1"] : ["Accuracy", "accuracy"];
  return renderAccuracyFigure(
    `${metricTitle} by length`,
    `A pale dot has under ${MIN_RELIABLE_SUPPORT} documents.`,
    {
      points: bins.map((bin, index) => [getX(index), bin[metric], bin.documents]),
      xTicks: bins.map((bin, index) => [getX(index), abbreviate(bin.from_words)]),
      xLabel: "words, from",
    },
    ["Words", metricTitle, "Documents"],
    bins.map((bin) => [`${abbreviate(bin.from_words)}+`, formatPercent(bin[metric]), formatInteger(bin.documents)]),
  );
}

function renderCalibrationChart(bins) {
  return renderAccuracyFigure(
    "Calibration",
    "On the dashed line, confidence equals accuracy.",
    { points: bins, xTicks: QUARTILE_TICKS, xLabel: "confidence", hasDiagonal: true },
    ["Confidence", "Accuracy", "Documents"],
    bins.map(([confidence, accuracy, count]) => [formatPercent(confidence), formatPercent(accuracy), formatInteger(count)]),
  );
}

function renderRejectionChart(points) {
  return renderAccuracyFigure(
    "Accuracy by abstention rate",
    `${model.is_multilabel ? "Subset accuracy" : "Accuracy"} without the least confident documents.`,
    { points: points.map(([rate, accuracy]) => [rate, accuracy]), xTicks: QUARTILE_TICKS, xLabel: "abstention rate" },
    ["Abstention rate", "Accuracy", "Minimum confidence"],
    points.map(([rate, accuracy, minConfidence]) => [formatPercent(rate, 0), formatPercent(accuracy), minConfidence.toFixed(3)]),
  );
}
