// The chart: hit rate above, traffic below, on one time axis.

/** @typedef {{ label: string, length: number, step: number, tick: number }} Span */
/** @typedef {Traffic & { time: number }} Step */

// A span has a pair of bars for each step, and a label for each tick.
const SPANS = [
  { label: "15 min", length: 15 * MINUTE, step: MINUTE, tick: 2 * MINUTE },
  { label: "1 h", length: HOUR, step: 2 * MINUTE, tick: 10 * MINUTE },
  { label: "6 h", length: 6 * HOUR, step: 10 * MINUTE, tick: HOUR },
  { label: "24 h", length: DAY, step: 30 * MINUTE, tick: 3 * HOUR },
];

// In pixels from the chart's top left corner.
const PLOT = { left: 60, rateTop: 8, rateBottom: 72, trafficTop: 98, trafficBottom: 224, times: 243 };

/** @type {(tag: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  node.textContent = text;
  return withAttributes(node, attributes);
}

/** @type {(samples: Traffic[]) => Traffic} */
function total(samples) {
  /** @type {(key: keyof Traffic) => number} */
  const sum = (key) => samples.reduce((n, sample) => n + sample[key], 0);
  return { hits: sum("hits"), misses: sum("misses"), bytes_served: sum("bytes_served"), bytes_fetched: sum("bytes_fetched") };
}

// stepsOf sums the server's minutes into the steps of a span that ends now.
/** @type {(history: Sample[], span: Span, now: number) => Step[]} */
function stepsOf(history, span, now) {
  const first = now - (now % span.step) - span.length + span.step;
  /** @type {Sample[][]} */
  const groups = Array.from({ length: span.length / span.step }, () => []);
  for (const sample of history) {
    // A minute may have begun since the status read its clock.
    const index = Math.floor((Math.min(now, Date.parse(sample.time)) - first) / span.step);
    groups[index]?.push(sample);
  }
  return groups.map((samples, i) => ({ time: first + i * span.step, ...total(samples) }));
}

/** @type {(step: Traffic) => boolean} */
const isBusy = (step) => step.hits + step.misses + step.bytes_served + step.bytes_fetched > 0;

// axisTop is a round number of bytes, at least the most, whose half is round too.
/** @type {(most: number) => number} */
function axisTop(most) {
  const unit = 1024 ** Math.max(1, Math.floor(Math.log2(most) / 10));
  return [1, 2, 3, 4, 6, 8, 10, 20, 30, 40, 60, 80, 100, 200, 300, 400, 600, 800, 1024].map((n) => n * unit).find((top) => top >= most) ?? most;
}

class Chart {
  #svg = byId("chart");
  /** @type {Sample[]} */
  #history = [];
  #now = 0;
  #span = SPANS[0];
  #fitting = SPANS[0]; // covers the first data; shown unless the address names a span
  /** @type {Step[]} */
  #steps = [];
  #stepWidth = 0;
  /** @type {number | null} */
  #pointed = null; // index of the step under the pointer or the keyboard's cursor

  constructor() {
    for (const span of SPANS) {
      const button = withAttributes(element("button", "", span.label), { type: "button" });
      button.addEventListener("click", () => {
        navigate({ span: span.label });
        this.#span = span;
        this.#point(null);
      });
      byId("spans").append(button);
    }
    /** @type {(event: PointerEvent) => void} */
    const follow = (event) => {
      const index = Math.floor((event.clientX - this.#svg.getBoundingClientRect().left - PLOT.left) / this.#stepWidth);
      this.#point(index in this.#steps ? index : null);
    };
    this.#svg.addEventListener("pointermove", follow);
    this.#svg.addEventListener("pointerdown", follow);
    this.#svg.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.#point(null));
    this.#svg.addEventListener("focus", () => byId("readout").setAttribute("aria-live", "polite"));
    this.#svg.addEventListener("blur", () => {
      byId("readout").setAttribute("aria-live", "off");
      this.#point(null);
    });
    this.#svg.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!move || event.altKey || event.metaKey) return;
      event.preventDefault();
      const last = this.#steps.length - 1;
      this.#point(this.#pointed === null ? last : Math.min(last, Math.max(0, this.#pointed + move)));
    });
    new ResizeObserver(() => this.#draw()).observe(this.#svg.parentElement ?? this.#svg);
  }

  /** @type {(history: Sample[], now: number) => void} */
  show(history, now) {
    const age = history.length > 0 ? now - Date.parse(history[0].time) : 0;
    if (!this.#now) this.#fitting = SPANS.find((span) => age < span.length) ?? SPANS[SPANS.length - 1];
    this.#span = SPANS.find((span) => span.label === param("span")) ?? this.#fitting;
    this.#history = history;
    this.#now = now;
    this.#draw();
  }

  /** @type {(index: number | null) => void} */
  #point(index) {
    this.#pointed = index;
    this.#draw();
  }

  #draw() {
    if (!this.#now) return;
    const width = this.#svg.getBoundingClientRect().width;
    this.#steps = stepsOf(this.#history, this.#span, this.#now);
    this.#stepWidth = Math.max(1, width - PLOT.left) / this.#steps.length;
    const top = axisTop(Math.max(...this.#steps.flatMap((step) => [step.bytes_served, step.bytes_fetched])));
    setChildren("chart", [...this.#axes(width, top), ...this.#bars(top), ...this.#rateLine(), ...this.#cursor()]);
    this.#describe();
  }

  /** @type {(index: number) => number} */
  #middle(index) {
    return PLOT.left + (index + 0.5) * this.#stepWidth;
  }

  /** @type {(width: number, top: number) => SVGElement[]} */
  #axes(width, top) {
    /** @type {[y: number, label: string][]} */
    const levels = [[PLOT.rateTop, "100%"], [PLOT.rateBottom, "0%"], [PLOT.trafficBottom, "0 B"]];
    if (this.#steps.some(isBusy)) levels.push([PLOT.trafficTop, size(top)], [(PLOT.trafficTop + PLOT.trafficBottom) / 2, size(top / 2)]);
    const shapes = levels.flatMap(([y, label]) => [
      shape("line", { class: "grid", x1: PLOT.left, x2: width, y1: y, y2: y }),
      shape("text", { x: PLOT.left - 8, y: y + 4, "text-anchor": "end" }, label),
    ]);
    const tick = this.#span.tick * (width < 480 ? 2 : 1);
    this.#steps.forEach(({ time }, i) => {
      const local = time - new Date(time).getTimezoneOffset() * MINUTE;
      if (local % tick < this.#span.step && this.#middle(i) < width - 16) {
        shapes.push(shape("text", { x: this.#middle(i), y: PLOT.times, "text-anchor": "middle" }, clock(time)));
      }
    });
    return shapes;
  }

  /** @type {(top: number) => SVGElement[]} */
  #bars(top) {
    const width = Math.min(22, this.#stepWidth * 0.38);
    const gap = width > 6 ? 1 : 0;
    /** @type {(kind: string, x: number, bytes: number) => SVGElement[]} */
    const bar = (kind, x, bytes) => {
      const height = Math.max(1.5, (bytes / top) * (PLOT.trafficBottom - PLOT.trafficTop));
      return bytes > 0 ? [shape("rect", { class: kind, x, y: PLOT.trafficBottom - height, width, height, rx: Math.min(2.5, width / 4) })] : [];
    };
    return this.#steps.flatMap((step, i) => [
      ...bar("served", this.#middle(i) - width - gap, step.bytes_served),
      ...bar("fetched", this.#middle(i) + gap, step.bytes_fetched),
    ]);
  }

  // The line breaks where nothing was downloaded, since there is no rate then.
  /** @type {() => SVGElement[]} */
  #rateLine() {
    /** @type {[x: number, y: number][][]} */
    const runs = [[]];
    this.#steps.forEach((step, i) => {
      const rate = hitRate(step);
      if (rate === null) runs.push([]);
      else runs[runs.length - 1].push([this.#middle(i), PLOT.rateBottom - rate * (PLOT.rateBottom - PLOT.rateTop)]);
    });
    return runs.filter((run) => run.length > 0).flatMap((run) => [
      shape("polygon", { points: [[run[0][0], PLOT.rateBottom], ...run, [run[run.length - 1][0], PLOT.rateBottom]].join(" ") }),
      shape("polyline", { points: run.join(" ") }),
      ...run.map(([cx, cy]) => shape("circle", { class: "rate", cx, cy, r: this.#stepWidth > 12 ? 3 : 1.75 })),
    ]);
  }

  /** @type {() => SVGElement[]} */
  #cursor() {
    if (this.#pointed === null) return [];
    const x = PLOT.left + this.#pointed * this.#stepWidth;
    return [shape("rect", { class: "cursor", x, y: 0, width: this.#stepWidth, height: PLOT.trafficBottom, rx: 3 })];
  }

  // #describe says in words what the shapes show.
  #describe() {
    /** @type {(step: Traffic) => string[]} */
    const figures = (step) => [percent(hitRate(step)), size(step.bytes_served), size(step.bytes_fetched)];
    const whole = total(this.#steps);
    const pointed = this.#pointed === null ? undefined : this.#steps[this.#pointed];
    const [rate, served, fetched] = figures(pointed ?? whole);
    setChildren("readout", [
      element("span", "", pointed ? `${clock(pointed.time)}–${clock(pointed.time + this.#span.step)}` : `Last ${this.#span.label}`),
      element("span", "key rate", "Hit rate ", element("b", "", rate)),
      element("span", "key served", "Served ", element("b", "", served)),
      element("span", "key fetched", "Fetched ", element("b", "", fetched)),
    ]);
    const all = figures(whole);
    const summary = isBusy(whole) ? `hit rate ${all[0]}, ${all[1]} served, ${all[2]} fetched from upstream` : "no downloads";
    this.#svg.setAttribute("aria-label", `Chart of the last ${this.#span.label}: ${summary}`);
    byId("chart-empty").hidden = isBusy(whole);
    setChildren("chart-rows", this.#steps.filter(isBusy).map((step) =>
      element("tr", "", ...[clock(step.time), ...figures(step)].map((text) => element("td", "", text)))));
    SPANS.forEach((span, i) => byId("spans").children[i].setAttribute("aria-pressed", String(span === this.#span)));
  }
}
