// The flame graph, plain or differential. page_data.py describes what it reads.

const ROW_PIXELS = 22;
const ROWS_BELOW_LAST_LABEL = 3;
const WRAPPER_SHARE = 0.97; // A frame that spends this much of its time in one callee is a wrapper.
const LEAST_PIXELS = 3;
const LEAST_LABELLED_PIXELS = 28;

function unpackTree(view, functions) {
  const nodes = [];
  for (const [parent, at, phase, after, before] of view.nodes) {
    const [name, file, isOwn] = functions[at];
    const node = { name, file, isOwn, phase, after, before, parent: nodes[parent], children: [] };
    node.depth = node.parent ? node.parent.depth + 1 : 0;
    node.parent?.children.push(node);
    nodes.push(node);
  }
  return nodes;
}

function isWrapper(node) {
  const fills = (child) => ["before", "after"].every((side) => child[side] >= WRAPPER_SHARE * node[side]);
  return node.depth > 1 && !node.isOwn && node.children.some(fills);
}

function signed(seconds) {
  return `${seconds < 0 ? "−" : "+"}${duration(Math.abs(seconds))}`;
}

class FlameGraph {
  constructor(element) {
    this.data = readData(element);
    this.graph = element.querySelector(".graph");
    this.choice = element.querySelector("select");
    this.search = element.querySelector("input");
    this.matched = element.querySelector("output");
    this.reset = element.querySelector(".reset");
    this.caption = element.querySelector(".focus");
    this.nodeOf = new WeakMap();

    this.choice?.addEventListener("change", () => this.open());
    this.search.addEventListener("input", () => this.draw());
    this.reset.addEventListener("click", () => this.zoom(this.root));
    element.addEventListener("keydown", (event) => event.key === "Escape" && this.zoom(this.root));
    this.graph.addEventListener("click", (event) => {
      const node = this.nodeOf.get(event.target);
      if (node) this.zoom(node);
    });
    this.graph.addEventListener("pointermove", (event) => this.describe(event));
    this.graph.addEventListener("pointerleave", hideTip);
    // A notebook may lay its frame out only when it is scrolled to.
    const redraw = () => this.pixels !== element.clientWidth && this.draw();
    new ResizeObserver(() => requestAnimationFrame(redraw)).observe(element);
    this.element = element;
    this.open();
  }

  open() {
    const chosen = this.choice?.selectedIndex ?? 0;
    this.view = this.data.views[this.data.differential ? 0 : chosen];
    this.side = this.data.differential ? this.choice.value : "after";
    this.nodes = unpackTree(this.view, this.data.functions);
    this.root = this.focus = this.nodes[0];
    this.draw();
  }

  zoom(node) {
    const hadFocus = this.graph.contains(document.activeElement);
    this.focus = node;
    hideTip();
    this.draw();
    if (hadFocus) this.graph.children[node.row]?.focus({ preventScroll: true });
  }

  // The time under the frames that match, with a match inside another counted once.
  findMatches(query) {
    const found = { before: 0, after: 0 };
    for (const node of this.nodes) {
      node.matches = Boolean(query) && `${node.name} ${node.file}`.toLowerCase().includes(query);
      node.isCounted = node.matches || node.parent?.isCounted;
      for (const side in found) found[side] += node.matches && !node.parent?.isCounted ? node[side] : 0;
      // Of a chain of a library's wrappers, only the first and the last get a row.
      node.isHidden = !node.matches && node !== this.focus && isWrapper(node) && isWrapper(node.parent);
      node.row = node.parent ? node.parent.row + !node.isHidden : 0;
    }
    return found;
  }

  draw() {
    const query = this.search.value.trim().toLowerCase();
    const { before, after } = this.findMatches(query);
    const found = this.data.differential
      ? `${duration(before)} before, ${duration(after)} after`
      : `${duration(after)}, ${percent(after / this.root.after)} of all`;
    this.matched.textContent = !query ? "" : before || after ? found : "No match";
    this.graph.classList.toggle("searching", Boolean(query));
    this.pixels = this.element.clientWidth;

    const frames = [];
    for (let node = this.focus.parent; node; node = node.parent) {
      if (node.isHidden) continue;
      frames.unshift(this.makeFrame(node, 0, 1));
      frames[0].classList.add("above");
    }
    const placed = [[this.focus, 0]];
    for (const [node, left] of placed) {
      let next = left;
      for (const child of node.children) {
        if (this.share(child) * this.pixels >= LEAST_PIXELS) placed.push([child, next]);
        next += this.share(child);
      }
    }
    // A deep, thin stack would leave the page mostly empty, so it is cut until it is zoomed into.
    const isLegible = ([node]) => node.matches || this.share(node) * this.pixels >= LEAST_LABELLED_PIXELS;
    const lowest = (all) => Math.max(this.focus.row, ...all.map(([node]) => node.row));
    const rows = 1 + Math.min(lowest(placed), lowest(placed.filter(isLegible)) + ROWS_BELOW_LAST_LABEL);
    for (const [node, left] of placed) {
      if (node.row < rows && !node.isHidden) frames.push(this.makeFrame(node, left, this.share(node)));
    }
    this.graph.replaceChildren(...frames);
    this.graph.style.height = `${rows * ROW_PIXELS}px`;
    this.reset.disabled = this.focus === this.root;
    this.drawCaption();
  }

  share(node) {
    return node[this.side] / this.focus[this.side];
  }

  makeFrame(node, left, width) {
    const isLabelled = width * this.pixels >= LEAST_LABELLED_PIXELS;
    const frame = make("button", `frame ${node.phase}`, isLabelled ? this.label(node) : "");
    frame.classList.toggle("own", node.isOwn);
    frame.classList.toggle("top", node.depth === 1);
    frame.classList.toggle("match", node.matches);
    frame.setAttribute("aria-label", node.name);
    frame.tabIndex = isLabelled ? 0 : -1;
    frame.style.cssText = `left:${left * 100}%;width:${width * 100}%;top:${node.row * ROW_PIXELS}px`;
    if (this.data.differential) {
      const change = node.after - node.before;
      // A frame of a few samples easily doubles by chance, so small changes stay pale.
      const weight = Math.min(1, Math.abs(change) / (0.02 * this.root[this.side]));
      const strength = (weight * Math.abs(change)) / Math.max(node.before, node.after);
      frame.classList.add("changed", change < 0 ? "less" : "greater");
      frame.style.setProperty("--tint", `${Math.round(60 * strength)}%`);
    }
    this.nodeOf.set(frame, node);
    return frame;
  }

  label(node) {
    const file = node.isOwn ? node.file.split(/[\\/]/).at(-1) : node.file;
    const name = node.name === "<module>" ? file : node.name;
    if (this.data.differential) return `${name}  ${signed(node.after - node.before)}`;
    if (node.depth > 1) return name;
    return `${name}  ${node.depth ? percent(node.after / this.root.after) : duration(node.after)}`;
  }

  figures(node) {
    if (this.data.differential) {
      const change = signed(node.after - node.before);
      return { before: duration(node.before), after: duration(node.after), change };
    }
    return { total: duration(node.after), share: percent(node.after / this.root.after) };
  }

  describe(event) {
    const node = this.nodeOf.get(event.target);
    if (!node) return hideTip();
    const entries = Object.entries(this.figures(node)).map((entry) => tipEntry(...entry));
    const phase = node.depth > 1 ? [tipEntry("phase", node.phase)] : [];
    showTip(event, make("b", "", node.name), make("div", "muted", node.file), ...entries, ...phase);
  }

  drawCaption() {
    const node = this.focus;
    if (node === this.root) return this.caption.replaceChildren(make("span", "muted", this.view.note));
    const figures = Object.entries(this.figures(node)).map((entry) => entry.join(" "));
    this.caption.replaceChildren(
      make("b", "", node.name),
      make("code", "muted", node.file),
      make("span", "", figures.join(", ")),
    );
    const table = listings.get("function-table");
    const row = table?.find(this.view.scope, `${node.file}:${node.name}`);
    if (row) {
      const button = make("button", "link", "Show its lines");
      button.addEventListener("click", () => table.reveal(row));
      this.caption.append(button);
    }
  }
}

for (const element of document.querySelectorAll(".flame")) new FlameGraph(element);
