// A tile of the heat map leads to its cell, which is folded.
function openLinkedCell() {
  const cell = document.getElementById(location.hash.slice(1));
  if (cell) cell.open = true;
}

addEventListener("hashchange", openLinkedCell);
openLinkedCell();
