// Where a moving job loses time, and the heat map of its ranks against its steps.

const HOTTEST_EXCESS = 0.4;

function slowdownSection({slowdown, stacks}) {
  const end = (label, stack) => stacks[stack] && siteView(stacks[stack], label);
  return slowdown && html("section", {class: "verdict slow", "aria-label": "Slowdown"},
      html("h1", {}, span("kind", "slow"), " ", slowdown.summary),
      html("p", {}, slowdown.reasons.join(" ")),
      end("After the call at ", slowdown.from),
      end("Before the call at ", slowdown.to),
      html("p", {}, html("b", {}, "Next: "), slowdown.next, " ",
          span("place label", `ncclspy explain ${slowdown.code}`)));
}

function lowerMedian(values) {
  const known = values.filter((value) => value > 0).sort((a, b) => a - b);
  return known[(known.length - 1) >> 1] ?? 0;
}

function milliseconds(value) {
  return `${value.toLocaleString("en", {maximumSignificantDigits: 3})} ms`;
}

function stepsOf({first, last}) {
  const count = (step) => step.toLocaleString("en");
  return first === last ? `step ${count(first)}` : `steps ${count(first)} to ${count(last)}`;
}

// `excess` is a share of the step.
function heatCell(excess, title) {
  const heat = Math.min(Math.max(excess / HOTTEST_EXCESS, 0), 1);
  return html("div", {class: "cell", style: `--heat: ${heat.toFixed(2)}`, title: visible(title)});
}

function heatMapSection({heatMap}) {
  if (!heatMap) return null;
  const {columns, rows, ranksPerRow, timedBy} = heatMap;
  const usualWork = columns.map((_, i) => lowerMedian(rows.map((row) => row.work[i])));
  const durations = columns.map((column) => column.duration).filter(Boolean).sort((a, b) => a - b);
  const quickStep = durations[durations.length >> 3];
  const line = (className, label, cells) =>
      html("div", {class: `heat-row ${className}`}, span("label", label), cells);
  const rankLine = (row) => line(row.named ? "named" : "", [row.name, " ", span("faint", row.host)],
      row.work.map((work, i) => work === 0 ? html("div", {}) : heatCell(
          (work - usualWork[i]) / Math.max(columns[i].duration, work),
          `${row.name}, ${stepsOf(columns[i])}: works ${milliseconds(work)} a step, ` +
          `where ${milliseconds(usualWork[i])} is usual`)));
  return section("heat-map", "Work per rank over the run",
      html("p", {class: "faint"}, `By ${timedBy} times. The stronger a cell, the longer that rank ` +
          `works than the usual one, up to ${100 * HOTTEST_EXCESS}% of the step. The top row compares ` +
          "each step with the run's quick ones.",
          ranksPerRow > 1 && ` A row shows the slowest of ${ranksPerRow} ranks.`),
      html("div", {class: rows.length > 24 ? "dense" : "", style: `--columns: ${columns.length}`},
          line("steps", "step time", columns.map((column) => heatCell(1 - quickStep / column.duration,
              `${stepsOf(column)}: ${milliseconds(column.duration)} a step`))),
          rows.map(rankLine)),
      html("div", {class: "heat-axis faint"},
          span("", stepsOf({first: columns[0].first, last: columns[0].first})),
          span("", stepsOf({first: columns.at(-1).last, last: columns.at(-1).last}))));
}
