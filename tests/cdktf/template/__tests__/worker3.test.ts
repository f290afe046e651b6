import "./plan";
