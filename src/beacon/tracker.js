// Reports this page's view.
navigator.sendBeacon(new URL("batch", document.currentScript.src), JSON.stringify({ evt: "pageview", url: location.href }));
