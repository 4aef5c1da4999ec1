// The path of a stalled operation's data, with the place where it stops.

const HOP_STATES = {
  stuck: "stuck: the data is ready, has room, and does not arrive",
  nothing_to_send: "the receiver waits, and the sender has nothing to send",
  not_taken: "the receiver does not take the data",
  within_host: "within a host, where hops cannot be seen",
  idle: "nothing is outstanding",
};

function hopSection({hops}) {
  if (hops.length === 0) return null;
  const nodes = new Map(hops.flatMap(({from, to}) => [from, to]).map((end) => [end.name, {...end}]));
  const links = hops.map(({from, to, state}, i) => ({
    from: nodes.get(from.name),
    to: nodes.get(to.name),
    className: state,
    title: HOP_STATES[state],
    label: state === "stuck" ? "\u2715" : String(i + 1),
  })).filter(({from, to}) => from !== to);
  placeInRing([...nodes.values()], links);
  const endText = (end) => [span("label", end.name), " ", span("faint", end.host)];
  return section("hops", "Where the data stops",
      picture("The hops near the fault", [...nodes.values()], links, () => nodes.size > 6 ? 20 : 44),
      table(["", "from", "to", ""], {rows: hops, leftOut: 0},
          (hop, i) => [String(i + 1), endText(hop.from), endText(hop.to), HOP_STATES[hop.state]],
          (hop) => hop.state === "stuck"));
}
