// Lays out the report from the data in the page.

function joined({rows, leftOut}, separator) {
  return [rows.map((row) => row.text).join(separator), leftOutNote(leftOut)];
}

function sidesAfterSharedPath({sides, allSides, sharedPath}) {
  const shared = sharedPath ? [{ranks: allSides, site: sharedPath, call: "", note: ""}] : [];
  return {...sides, rows: [...shared, ...sides.rows]};
}

function verdictSection(job) {
  return html("section", {class: `verdict ${job.kind}`, "aria-label": "Verdict"},
      html("h1", {}, span("kind", job.kind), " ", job.summary),
      span("faint", [`confidence: ${job.confidence}`, job.about].filter(Boolean).join(" \u00b7 ")),
      job.sides?.rows.length > 0 && table(["ranks", "call site", job.position, ""], sidesAfterSharedPath(job),
          (side) => [span("label", side.ranks), span("place", side.site), html("code", {}, side.call),
            side.note],
          (side) => side.diverged),
      html("p", {}, joined(job.reasons, " ")),
      job.suspectHosts.rows.length > 0 &&
          html("p", {}, span("faint", "Suspect hosts: "), joined(job.suspectHosts, ", ")),
      (job.next || job.code) && html("p", {}, html("b", {}, "Next: "), job.next, " ",
          job.code && span("place label", `ncclspy explain ${job.code}`)));
}

function culpritSection(job) {
  const {rows, leftOut} = job.culprits;
  return rows.length > 0 && section("culprits", rows.length > 1 ? "Culprits" : "Culprit",
      rows.map((culprit) => [
        html("h3", {}, `rank ${culprit.rank} `, culprit.process && `(${culprit.process}) `,
            culprit.predicate),
        stackView(job.stacks[culprit.stack]),
        culprit.activity && html("p", {}, `${culprit.when} ${culprit.activity}.`),
        culprit.threads?.map((thread) => siteView(job.stacks[thread.stack], `${thread.name} at `)),
      ]),
      leftOutNote(leftOut));
}

function findingSection({findings}) {
  return findings.rows.length > 0 && section("findings", "Findings",
      table(["severity", "code", "finding"], findings, (finding) => [
        span(`label ${finding.severity}`, finding.severity),
        html("code", {class: "label"}, finding.code),
        [finding.message, " ", span("place", finding.place), html("div", {class: "faint"}, finding.fix)],
      ]));
}

function gapSection({gaps}) {
  return gaps.rows.length > 0 && section("gaps", "What could not be seen",
      gaps.rows.map((gap) => html("p", {}, gap.text)), leftOutNote(gaps.leftOut));
}

function countSection(job) {
  return job.communicators.rows.length > 0 && section("counts", "Calls per rank",
      table(["communicator", "ranks", "collectives", "sends", "receives"], job.communicators,
          (row) => [row.name, row.ranks, row.collectives, row.sends, row.receives]),
      job.sites.rows.length > 0 && table(["call site", "ranks", "calls"], job.sites,
          (row) => [siteView({...job.stacks[row.stack], site: row.site}), row.ranks, span("label", row.calls)]));
}

function otherJobSection({otherJobs}) {
  return otherJobs?.rows.length > 0 && section("other-jobs", "Other jobs",
      table(["verdict", "job", ""], otherJobs, (job) => [span("label", job.kind), job.about, job.summary]));
}

function themeButton() {
  const root = document.documentElement;
  const apply = (dark) => {
    root.dataset.theme = dark ? "dark" : "light";
    button.textContent = dark ? "Light theme" : "Dark theme";
    document.dispatchEvent(new Event("themechange"));
  };
  const button = html("button", {onclick: () => apply(root.dataset.theme !== "dark")});
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", () => apply(preference.matches));
  apply(preference.matches);
  return button;
}

function showReport(report) {
  // The heat map follows what it explains. Beside a fault it is only background.
  const parts = [verdictSection, slowdownSection, (job) => job.slowdown && heatMapSection(job),
    hopSection, timelineSection, stackDiffSection, waitSection, culpritSection, findingSection,
    gapSection, (job) => !job.slowdown && heatMapSection(job), countSection];
  document.title = visible(`${report.jobs[0].kind}: ${report.jobs[0].summary}`);
  fill(document.body, {}, [
    html("header", {}, html("b", {}, "ncclspy"),
        span("faint", report.version, report.collected && ` \u00b7 written ${report.collected}`),
        themeButton()),
    html("main", {}, report.jobs.map((job) => html("article", {}, parts.map((part) => part(job)))),
        otherJobSection(report)),
  ]);
}

showReport(JSON.parse(document.getElementById("data").textContent));
