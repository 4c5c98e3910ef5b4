// Draws each chart when it scrolls into view, so that a page with many series opens at once.
const data = JSON.parse(document.getElementById("data").textContent);
const MOST_MARKERS = 2000; // beyond this, one thin line draws much faster
const drawn = new Set();

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const axis = ({ unit }) => (unit === "usd" ? { tickprefix: "$", hoverformat: ",.4f" } : { hoverformat: ",.2~f" });

const charts = {
  daily: () => ({
    traces: [{ type: "bar", name: "", x: Object.keys(data.daily), y: Object.values(data.daily), marker: { color: colour("run") } }],
    y: { tickprefix: "$", hoverformat: ",.2f" },
  }),

  timeline(series, metric) {
    const { value, median, limit, outliers } = series.metrics[metric];
    const links = new Map(outliers);
    const line = (name, y) => ({ name, x: series.x, y, mode: "lines", line: { color: colour(name), width: 1.5 } });
    const runs = {
      name: "run", x: series.x, y: value, mode: value.length > MOST_MARKERS ? "lines" : "markers", opacity: 0.6,
      customdata: value.map((_, at) => links.get(at)),
      marker: { color: colour("run"), size: 5 }, line: { color: colour("run"), width: 0.5 },
    };
    const marked = {
      name: "outlier", mode: "markers", marker: { color: colour("outlier"), size: 9, symbol: "diamond" },
      x: outliers.map(([at]) => series.x[at]), y: outliers.map(([at]) => value[at]), hoverinfo: "skip",
    };
    // A young baseline's limit can lie far above every run; it must not flatten them.
    const highest = (values) => values.reduce((most, each) => Math.max(most, each ?? 0), 0);
    const top = Math.max(highest(value), Math.min(limit.at(-1) ?? 0, 3 * highest(value))) * 1.08 || 1;
    return {
      traces: [runs, line("median", median), line("limit", limit), marked],
      x: series.dated ? {} : { title: { text: "run number" } },
      y: { ...axis(series.metrics[metric]), range: [0, top] },
    };
  },

  distribution: (series, metric) => ({
    traces: [{ type: "histogram", name: "", x: series.metrics[metric].value, nbinsx: 30, marker: { color: colour("run") } }],
    x: axis(series.metrics[metric]),
    y: { title: { text: "runs" } },
  }),
};

async function draw(element) {
  const { chart, series, metric } = element.dataset;
  const { traces, x, y } = charts[chart](data.series[series], metric);
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true };
  const layout = {
    xaxis: { ...axis, showgrid: false, ...x }, yaxis: { ...axis, ...y },
    margin: { l: 48, r: 12, t: 10, b: 28 }, showlegend: false, bargap: 0.1, hovermode: "closest", dragmode: false,
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", font: { color: colour("quiet"), family: "system-ui, sans-serif" },
  };
  await Plotly.newPlot(element, traces, layout, { displayModeBar: false, responsive: true });
  element.on("plotly_click", ({ points }) => {
    const url = points.find((point) => point.customdata)?.customdata;
    if (url) window.open(url, "_blank", "noreferrer");
  });
  drawn.add(element);
}

const observer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    observer.unobserve(target);
    draw(target);
  }
}, { rootMargin: "1500px" });
document.querySelectorAll(".chart").forEach((element) => observer.observe(element));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawn.forEach(draw));

function openLinkedSeries() {
  document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
}
addEventListener("hashchange", openLinkedSeries);
openLinkedSeries();
