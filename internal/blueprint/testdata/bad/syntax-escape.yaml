name: "C:\work"
