// What every part of a page shares. Text from a run reaches the page only as text nodes.
"use strict";

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function readData(element) {
  return JSON.parse(element.querySelector('script[type="application/json"]').textContent);
}

// These two agree with units.py.
function duration(seconds) {
  const ms = seconds * 1e3;
  if (ms > 0 && ms < 0.005) return "<0.01 ms";
  if (seconds < 1) return `${ms.toFixed(ms >= 100 || !ms ? 0 : ms >= 1 ? 1 : 2)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

const tip = document.getElementById("tip");

function showTip(event, ...children) {
  tip.replaceChildren(...children);
  tip.hidden = false;
  tip.style.left = 0; // Measured at the edge of the window, it would wrap.
  const { width, height } = tip.getBoundingClientRect();
  const isRoomBelow = event.clientY + height + 24 < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - width - 20))}px`;
  tip.style.top = `${event.clientY + (isRoomBelow ? 18 : -height - 10)}px`;
}

function hideTip() {
  tip.hidden = true;
}

function tipEntry(name, value, phase) {
  const swatch = phase ? [make("i", `swatch ${phase}`)] : [];
  return make("div", "entry", ...swatch, make("span", "", name), make("span", "", value));
}

function setUpColumns(figure) {
  const { labels, phases, seconds } = readData(figure);
  const plot = figure.querySelector(".plot");
  const cursor = plot.querySelector(".cursor");
  const describe = (event) => {
    const box = plot.getBoundingClientRect();
    const column = Math.floor(((event.clientX - box.left) / box.width) * labels.length);
    const row = seconds[column];
    if (!row) return;
    cursor.style.left = `${(100 * column) / labels.length}%`;
    cursor.style.width = `${100 / labels.length}%`;
    const total = row.reduce((sum, each) => sum + each, 0);
    const entries = phases.flatMap((phase, at) =>
      row[at] ? [tipEntry(phase, duration(row[at]), phase)] : [],
    );
    showTip(event, make("b", "", tipEntry(labels[column], duration(total))), ...entries);
  };
  plot.addEventListener("pointermove", describe);
  plot.addEventListener("click", describe);
  plot.addEventListener("pointerleave", (event) => {
    if (event.pointerType === "touch") return; // A finger leaves as the tap ends.
    cursor.style.width = 0;
    hideTip();
  });
}

document.querySelectorAll(".columns").forEach(setUpColumns);
addEventListener("scroll", hideTip, true);
addEventListener("pointerdown", hideTip, true);

// In a notebook's frame, following a link would load the notebook itself.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    if (location.protocol !== "about:") return;
    event.preventDefault();
    const section = document.getElementById(link.getAttribute("href").slice(1));
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  });
}
