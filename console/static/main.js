document.body.append("Arus");
