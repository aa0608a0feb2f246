const dark = matchMedia("(prefers-color-scheme: dark)");

function draw(figure) {
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  const { data, layout } = JSON.parse(figure.querySelector("script").textContent);
  const axis = { gridcolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true, fixedrange: true };
  Plotly.react(
    figure.querySelector(".chart"),
    data,
    {
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
      font: { color: colour("--soft"), family: "system-ui, sans-serif" },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      colorway: ["#3987e5", "#e8833a", "#2fa578", "#c961b8", "#c4a000", "#8d7be8", "#e5484d", "#7a8899"],
      margin: { l: 55, r: 10, t: 10, b: 45 },
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
    },
    { responsive: true, displayModeBar: false },
  );
}

// A folded cell's charts are drawn when it opens: a full run has a hundred of them.
function drawVisible(root) {
  for (const figure of root.querySelectorAll("figure")) {
    if (!figure.closest("details:not([open])")) draw(figure);
  }
}

function openLinkedCell() {
  const cell = document.getElementById(location.hash.slice(1));
  if (cell) cell.open = true;
}

document.addEventListener("toggle", (event) => drawVisible(event.target), true);
dark.addEventListener("change", () => drawVisible(document));
addEventListener("hashchange", openLinkedCell);
drawVisible(document);
openLinkedCell();
