for (const script of document.querySelectorAll(".afs-script")) {
  const sql = script.firstElementChild;
  const button = script.appendChild(document.createElement("button"));
  button.textContent = "Copy";
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(sql.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(sql);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
