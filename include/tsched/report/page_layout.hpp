#pragma once

#include <string_view>

namespace tsched::detail {

/// The page of `to_html`, up to its data and scripts.
inline constexpr std::string_view page_layout = R"html(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>tsched plan</title>
<style>
:root {
  --page: #f4f5f7; --card: #fff; --line: #e1e4e9; --lane: #f4f5f7; --text: #1b2029; --quiet: #626c7c;
  --forward: #7db1f2; --backward: #f5ae63; --update: #7ccb94; --recomputed: #b99af0; --transfer: #e0cb5c;
  --saved: #5cc3bb; --workspace: #b3bac6; --critical: #d6334c; --input: #e0cb5c; --output: #e79bc4;
  --parameter: #7ccb94; --state: #a9c47a; --kept: #c9a68a; --other: #d9dde3; --ink: #141820;
  color-scheme: light;
}
:root.dark {
  --page: #111419; --card: #1a1e26; --line: #2c323d; --lane: #14181e; --text: #e5e8ee; --quiet: #98a2b3;
  --forward: #649ce3; --backward: #dd9950; --update: #62b37b; --recomputed: #a383e0; --transfer: #c4b048;
  --saved: #43a8a1; --workspace: #7b8595; --critical: #ff6b81; --other: #3a414e;
  color-scheme: dark;
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 16px 20px 32px; max-width: 1800px; background: var(--page); color: var(--text);
  font: 13px/1.45 Inter, system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere;
}
h1 { margin: 0; font-size: 18px; }
h2 { margin: 0 0 2px; font-size: 14px; }
p { margin: 0 0 6px; }
header, .bar { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 12px; }
.grow { flex: 1; }
.quiet, h1 span { color: var(--quiet); font-weight: 400; }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 10px 14px; }
#tiles, #tables { display: grid; gap: 10px; margin: 10px 0; }
#tiles { grid-template-columns: repeat(auto-fit, minmax(170px, 1fr)); }
#tiles b { display: block; font-size: 20px; line-height: 1.3; }
#tables { grid-template-columns: repeat(auto-fill, minmax(min(500px, 100%), 1fr)); }
button, input {
  font: inherit; color: inherit; background: var(--card); border: 1px solid var(--line); border-radius: 6px;
  padding: 3px 10px;
}
button, tr.link { cursor: pointer; }
button:hover, tr.link:hover { background: var(--lane); }
canvas { display: block; width: 100%; margin: 4px 0; cursor: crosshair; touch-action: pan-y; outline: none; }
.swatch { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px; }
#legend { flex-basis: 300px; display: flex; flex-wrap: wrap; gap: 2px 12px; white-space: nowrap; }
.rows { max-height: 270px; overflow-y: auto; }
table { width: 100%; border-collapse: collapse; }
td { padding: 3px 10px 3px 0; border-top: 1px solid var(--line); vertical-align: top; }
td.number { width: 1%; text-align: right; white-space: nowrap; }
td.share { width: 70px; vertical-align: middle; }
td.share div { height: 8px; min-width: 1px; border-radius: 2px; }
#tip {
  position: fixed; z-index: 1; width: max-content; max-width: min(620px, 90vw); pointer-events: none;
  box-shadow: 0 6px 24px #0004;
}
#chosen { margin-top: 8px; padding-top: 8px; border-top: 1px solid var(--line); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 1px 12px; margin: 4px 0 0; }
dt { color: var(--quiet); }
dd { margin: 0; }
#chosen .link { cursor: pointer; text-decoration: underline dotted var(--quiet); text-underline-offset: 3px; }
</style>
</head>
<body>
<header>
  <h1 class="grow">tsched plan <span id="heading"></span></h1>
  <button id="theme"></button>
</header>
<noscript>This page draws itself with JavaScript.</noscript>
<div id="tiles"></div>
<section class="card">
  <div class="bar">
    <div id="legend" class="grow"></div>
    <span id="found" class="quiet"></span>
    <input id="find" type="search" placeholder="Find an op, layer or line" aria-label="Find an op, layer or line">
    <span>
      <button id="out" aria-label="Zoom out">&minus;</button>
      <button id="in" aria-label="Zoom in">+</button>
      <button id="fit">Fit</button>
    </span>
  </div>
  <canvas id="chart" tabindex="0" role="img" aria-label="Streams and arena against predicted time"></canvas>
  <div class="quiet">Times are predicted. Scroll to zoom, with Shift for offsets. Drag to move. Click to choose, and
    then the arrow keys go from step to step.</div>
  <div id="chosen" hidden></div>
</section>
<div id="tables"></div>
<div id="tip" class="card" hidden></div>
)html";

}  // namespace tsched::detail
