// The wait-for graph. Each arrow's number is its row in the table beneath.

const NODE_HEIGHT = 32;

function nodeWidth(node) {
  return node.name.length * 7.5 + 24;
}

// A cycle's nodes go round an ellipse in its order.
function placeInRing(nodes, links) {
  const ring = [...new Set([...links.flatMap((link) => [link.from, link.to]), ...nodes])];
  const radiusY = ring.length > 2 ? 30 + 14 * ring.length : 0;
  ring.forEach((node, i) => {
    const angle = Math.PI + 2 * Math.PI * i / ring.length;
    node.x = Math.cos(angle) * (130 + 24 * ring.length);
    node.y = Math.sin(angle) * radiusY;
  });
}

// A chain runs from the farthest victims on the left to those that wait for nobody.
function placeInLayers(nodes, links) {
  for (const node of nodes) node.depth = 0;
  for (let pass = 0; pass < nodes.length; ++pass) {
    for (const {from, to} of links) from.depth = Math.min(Math.max(from.depth, to.depth + 1), nodes.length);
  }
  const spacing = Math.max(...nodes.map(nodeWidth)) + 90;
  for (const node of nodes) {
    const layer = nodes.filter((other) => other.depth === node.depth);
    node.x = -node.depth * spacing;
    node.y = (layer.indexOf(node) - (layer.length - 1) / 2) * (NODE_HEIGHT + 22);
  }
}

// Where a line from the node's centre towards a point leaves its box.
function boxEdge(node, towards) {
  const [dx, dy] = [towards.x - node.x, towards.y - node.y];
  const share = 1 / Math.max(Math.abs(dx) / (nodeWidth(node) / 2 + 3), Math.abs(dy) / (NODE_HEIGHT / 2 + 3));
  return {x: node.x + dx * share, y: node.y + dy * share};
}

function arrow({from, to, className, title, label}, bend) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const control = {
    x: (from.x + to.x) / 2 + (to.y - from.y) / length * bend,
    y: (from.y + to.y) / 2 - (to.x - from.x) / length * bend,
  };
  const [start, end] = [boxEdge(from, control), boxEdge(to, control)];
  const middle = {x: (start.x + end.x) / 4 + control.x / 2, y: (start.y + end.y) / 4 + control.y / 2};
  const degrees = Math.atan2(end.y - control.y, end.x - control.x) * 180 / Math.PI;
  return svg("g", {class: `edge ${className}`},
      svg("title", {}, title),
      svg("path", {d: `M${start.x},${start.y} Q${control.x},${control.y} ${end.x},${end.y}`}),
      svg("polygon", {points: "0,0 -10,-5 -10,5", transform: `translate(${end.x},${end.y}) rotate(${degrees})`}),
      svg("circle", {cx: middle.x, cy: middle.y, r: 10}), svg("text", middle, label));
}

// The nodes must have been placed.
function picture(description, nodes, links, bendOf) {
  const left = Math.min(...nodes.map((node) => node.x - nodeWidth(node) / 2)) - 30;
  const right = Math.max(...nodes.map((node) => node.x + nodeWidth(node) / 2)) + 30;
  const reach = Math.max(...nodes.map((node) => Math.abs(node.y))) + 22 +
      Math.max(0, ...links.map(bendOf)) / 2;
  return svg("svg", {
    viewBox: `${left} ${-reach} ${right - left} ${2 * reach}`,
    width: right - left,
    role: "img",
    "aria-label": `${description}, which the table below lists`,
  }, links.map((link, i) => arrow(link, bendOf(link, i))), nodes.map((node) =>
    svg("g", {class: node.blamed ? "node blamed" : "node"},
        svg("rect", {x: node.x - nodeWidth(node) / 2, y: node.y - NODE_HEIGHT / 2,
          width: nodeWidth(node), height: NODE_HEIGHT, rx: 7}),
        svg("text", {x: node.x, y: node.y}, node.name))));
}

function graphPicture({nodes, edges}) {
  const links = edges.flatMap((edge, i) => edge.from.flatMap((from) => edge.to
      .filter((to) => to !== from)
      .map((to) => ({
        from: nodes[from],
        to: nodes[to],
        className: `${edge.inCycle ? "cycle" : ""} ${edge.proven ? "" : "assumed"}`,
        title: `${edge.who} in ${edge.call}`,
        label: String(i + 1),
      }))));
  const hasCycle = edges.some((edge) => edge.inCycle);
  (hasCycle ? placeInRing : placeInLayers)(nodes, links);
  // Arrows bend to pass each other, and nodes that lie between their ends.
  const bendOf = (link, i) => {
    const parallel = links.slice(0, i).filter(({from, to}) => from === link.from && to === link.to);
    const detours = hasCycle || link.from.depth - link.to.depth > 1;
    return (detours ? 56 : 0) + 44 * parallel.length;
  };
  return picture("The wait-for graph", nodes, links, bendOf);
}

function waitSection({graph}) {
  if (graph.edges.length === 0) return null;
  return section("waits", "Who waits for whom", graphPicture(graph),
      table(["", "wait", "in", "call site", ""], {rows: graph.edges, leftOut: graph.leftOut},
          (edge, i) => [String(i + 1), edge.who, html("code", {}, edge.call), span("place", edge.site),
            [edge.inCycle && "in the cycle, ", edge.proven ? "proven" : "assumed"]],
          (edge) => edge.inCycle));
}
